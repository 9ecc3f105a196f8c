"""Tables out to a CSV or Parquet file that appears only when it is complete."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from upath import UPath

from distrec import storage
from distrec.errors import DistrecError


def write_table(path: UPath, schema: pa.Schema, tables: Iterable[pa.Table]) -> int:
    """Returns the number of rows."""
    name, rows = path.name.lower(), 0
    if not name.endswith((".csv", ".csv.gz", ".parquet")):
        raise DistrecError(f"{path.name} must end in .csv, .csv.gz or .parquet.")
    with storage.publishing(path) as draft:
        if name.endswith(".parquet"):
            with pq.ParquetWriter(draft, schema) as writer:
                for table in tables:
                    writer.write_table(table)
                    rows += len(table)
            return rows
        with pa.output_stream(draft, "gzip" if name.endswith(".gz") else None) as file:
            file.write((",".join(schema.names) + "\n").encode())
            for table in tables:
                quoting = "needed" if _needs_quotes(table) else "none"
                pa.csv.write_csv(
                    table, file, pa.csv.WriteOptions(include_header=False, quoting_style=quoting)
                )
                rows += len(table)
    return rows


def _needs_quotes(table: pa.Table) -> bool:
    """Arrow quotes every string or none."""
    texts = (column for column in table.columns if pa.types.is_string(column.type))
    return any(pc.any(pc.match_substring_regex(c.unique(), '[,"\r\n]')).as_py() for c in texts)

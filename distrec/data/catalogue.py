"""A dataset's items with their titles and bags of words."""

import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from distrec.data.dataset import digest, table_folder
from distrec.data.reading.finding import describe
from distrec.data.shards import write_parquet, write_shards
from distrec.errors import DistrecError
from distrec.settings.data import Preparing


def write_catalogue(
    folder: UPath,
    items: pa.Table,
    catalogue: pa.Table | None,
    logged: pa.Table | None,
    options: Preparing,
) -> tuple[pa.Table, int, str | None]:
    """Returns the items with titles and word counts, the vocabulary's size and a fingerprint."""
    titles, learned = pa.repeat("", len(items)), None
    if catalogue is not None:
        from distrec.data.text import learn_vocabulary

        listed = catalogue.take(pc.index_in(items["id"], catalogue["id"].cast(pa.large_string())))
        if not (listed["id"].is_valid().to_numpy() & (items["train"].to_numpy() > 0)).any():
            raise DistrecError(
                f'No id in {describe(options.items)}, such as "{catalogue["id"][0]}", is an item '
                "of the ratings. Call the column of ids item_id, and spell them as the ratings do."
            )
        titles = listed["title"].fill_null("")
        learned = learn_vocabulary(listed["text"].fill_null("").to_pylist(), options.words)
    items = items.append_column("title", [titles] if isinstance(titles, pa.Array) else titles)
    if learned is None:
        return items.append_column("words", [np.zeros(len(items), np.int64)]), 0, None
    vocabulary, bags = learned
    write_parquet(folder / "vocabulary.parquet", vocabulary)
    write_shards(table_folder(folder, "text"), [bags])
    checksums = [zlib.crc32(array.tobytes()) for array in (bags.indptr, bags.cols, bags.vals)]
    fingerprint = digest(checksums, vocabulary["word"])
    return items.append_column("words", [bags.counts]), len(vocabulary), fingerprint

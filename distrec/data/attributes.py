"""An item file's own columns, such as category or stock, as they are kept beside an item's `id`.

Cells are text, and null for an item that the file lacks.
"""

import pyarrow as pa
import pyarrow.compute as pc

ATTRIBUTE = "attribute:"  # begins the name of such a column
OR = "|"  # between the values of a cell that has several


def attributes_of(items: pa.Table) -> dict[str, pa.ChunkedArray]:
    return {name: items[name] for name in items.column_names if name.startswith(ATTRIBUTE)}


def with_attributes(items: pa.Table, *sources: pa.Table) -> pa.Table:
    """Each item gets the cells of the first source that has them."""
    found: dict[str, list[pa.ChunkedArray]] = {}
    for source in sources:
        at = pc.index_in(items["id"], source["id"].cast(items["id"].type))
        for name, cells in attributes_of(source).items():
            found.setdefault(name, []).append(cells.take(at))
    for name, columns in found.items():
        items = items.append_column(name, pc.coalesce(*columns))
    return items

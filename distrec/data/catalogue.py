"""A dataset's items with their titles and bags of words."""

import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from distrec.data.attributes import with_attributes
from distrec.data.dataset import digest, table_folder
from distrec.data.reading.finding import describe
from distrec.data.reading.ids import check_zeros
from distrec.data.reading.messages import InputError
from distrec.data.shards import write_parquet, write_shards
from distrec.settings.data import Preparing


def write_catalogue(
    folder: UPath,
    items: pa.Table,
    catalogue: pa.Table | None,
    logged: pa.Table | None,
    options: Preparing,
) -> tuple[pa.Table, int, str | None]:
    """Returns the items with titles and word counts, the vocabulary's size and a fingerprint.

    `logged` has the titles that came with the ratings, for items that the catalogue gives none.
    """
    titles, learned = pa.chunked_array([pa.repeat("", len(items))]), None
    if logged is not None:
        titles = _rows_of(items, logged)["title"].fill_null("")
    if catalogue is not None:
        from distrec.data.text import learn_vocabulary

        listed, where = _rows_of(items, catalogue), f"--items {describe(options.items)}"
        counts = np.sum([items[split].to_numpy() for split in ("train", "valid", "test")], axis=0)
        rated = items["id"].filter(counts > 0)
        check_zeros(catalogue["id"].combine_chunks(), rated.combine_chunks(), where)
        if not (listed["id"].is_valid().to_numpy() & (items["train"].to_numpy() > 0)).any():
            raise InputError(
                f'No id in {where}, such as "{catalogue["id"][0]}", is an item of the ratings. '
                "Call the column of ids item_id, and spell them as the ratings do."
            )
        own = listed["title"].fill_null("")
        titles = pc.if_else(pc.equal(own, ""), titles, own)
        learned = learn_vocabulary(listed["text"].fill_null("").to_pylist(), options.words)
        items = with_attributes(items, catalogue)
    items = items.append_column("title", titles)
    if learned is None:
        return items.append_column("words", [np.zeros(len(items), np.int64)]), 0, None
    vocabulary, bags = learned
    write_parquet(folder / "vocabulary.parquet", vocabulary)
    write_shards(table_folder(folder, "text"), [bags])
    checksums = [zlib.crc32(array.tobytes()) for array in (bags.indptr, bags.cols, bags.vals)]
    fingerprint = digest(checksums, vocabulary["word"])
    return items.append_column("words", [bags.counts]), len(vocabulary), fingerprint


def _rows_of(items: pa.Table, table: pa.Table) -> pa.Table:
    """Each item's row of a table, or nulls."""
    return table.take(pc.index_in(items["id"], table["id"].cast(pa.large_string())))

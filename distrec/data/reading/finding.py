"""From what the user points at (files, folders, globs, tables) to the sources in it."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from upath import UPath

from distrec import storage
from distrec.data.reading.columnar import Frame, Parquet
from distrec.data.reading.lines import open_text
from distrec.data.reading.source import Source, explained
from distrec.errors import DistrecError
from distrec.settings.data import Reading

_NETFLIX_FILE = re.compile(r"(mv_\d+|combined_data_\d+)\.txt(\.\w+)?")


def open_sources(given: Any, reading: Reading) -> Iterator[Source]:
    """`given` is a path, URL, glob, DataFrame or Arrow table, or a list of them."""
    for each in given if isinstance(given, list | tuple) else [given]:
        if isinstance(each, storage.LOCATION_TYPES):
            for path in files_of(each):
                name = str(each) if path == storage.locate(each) else str(path)
                if source := _open(path, name, reading):
                    yield source
        elif isinstance(each, pa.Table) or hasattr(each, "iloc"):
            yield Frame(each)
        elif hasattr(each, "__arrow_c_stream__"):
            yield Frame(pa.table(each))
        else:
            raise DistrecError(
                f"A {type(each).__name__} cannot be read. Give a path, DataFrame or Arrow table."
            )


def describe(given: Any) -> str:
    if isinstance(given, list | tuple):
        return ", ".join(map(describe, given))
    return str(given) if isinstance(given, storage.LOCATION_TYPES) else "the table"


def files_of(location: storage.Location) -> list[UPath]:
    path = storage.locate(location)
    if path.exists():
        matches = [path]
    else:
        found = sorted(path.fs.glob(path.path))
        matches = [
            path.with_segments(match) for match in found if not _is_marker(match.split("/")[-1])
        ]
    if not matches and storage.is_in_upload(path):
        raise DistrecError(
            f"{location} is not in the Ray job's upload, which leaves out data. "
            "Give a URL or an absolute path."
        )
    if not matches:
        raise DistrecError(f"{location} does not exist. Check the path.")
    return [file for match in matches for file in (_inside(match) if match.is_dir() else [match])]


def _open(path: UPath, name: str, reading: Reading) -> Source | None:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise DistrecError(f"{name} is a workbook. Save its sheet as CSV.")
    with explained(name), path.open("rb") as file:
        if file.read(4) == b"PAR1":
            return Parquet(path, name)
    return open_text(path, name, reading.encoding, reading.columns)


def _inside(folder: UPath) -> list[UPath]:
    names = (file.removeprefix(folder.path).strip("/") for file in folder.fs.find(folder.path))
    files = [folder / name for name in sorted(names) if not any(map(_is_marker, name.split("/")))]
    # The Netflix Prize's download keeps titles and unrated pairs beside the ratings.
    return [file for file in files if _NETFLIX_FILE.fullmatch(file.name)] or files


def _is_marker(name: str) -> bool:
    """Spark's `_SUCCESS` and checksums, and hidden files."""
    return name.startswith(("_", ".")) or name.endswith(".crc")

"""From what the user points at (files, folders, globs, zips, tables) to the sources in it."""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

import pandas as pd
from fsspec import AbstractFileSystem
from fsspec.implementations.zip import ZipFileSystem
from upath import UPath

from distrec import storage
from distrec.data.reading import lines, tables
from distrec.data.reading.messages import InputError
from distrec.data.reading.objects import JsonLines, json_array
from distrec.data.reading.source import SAMPLE_LINES, File, Hints, Source, explained

_NETFLIX_FILE = re.compile(r"(.*/)?(mv_\d+|combined_data_\d+)\.txt(\.\w+)?")
# Spark's `_SUCCESS` and checksums, hidden files, and what a download says of itself.
_NOT_DATA = re.compile(r"[_.].*|.*\.crc|(readme|licen[cs]e)(\.\w+)?", re.IGNORECASE)


def open_sources(given: Any, hints: Hints) -> Iterator[Source]:
    """`given` is a path, URL, glob, table or sparse matrix, or a list of them."""
    for each in given if isinstance(given, list | tuple) else [given]:
        if isinstance(each, storage.LOCATION_TYPES):
            for file in _files(each):
                yield from _open(file, hints)
        elif isinstance(each, Source):
            yield each
        elif isinstance(each, pd.DataFrame | pd.Series):
            yield tables.from_pandas(each, hints)
        elif hasattr(each, "tocoo"):
            yield tables.from_sparse(each)
        elif hasattr(each, "__arrow_c_stream__"):
            yield tables.from_arrow(each)
        else:
            raise InputError(
                f"A {type(each).__name__} cannot be read. "
                "Give a path, a DataFrame, an Arrow table or a SciPy sparse matrix."
            )


def is_table(given: Any) -> bool:
    """A DataFrame of any library, as against one column."""
    return hasattr(given, "columns")


def describe(given: Any) -> str:
    if isinstance(given, list | tuple):
        return ", ".join(map(describe, given))
    return str(given) if isinstance(given, storage.LOCATION_TYPES) else tables.UNNAMED


def files_of(location: storage.Location) -> list[UPath]:
    path = storage.locate(location)
    if path.exists():
        matches = [path]
    else:
        found = map(path.with_segments, sorted(path.fs.glob(path.path)))
        matches = [match for match in found if not _NOT_DATA.fullmatch(match.name)]
    if not matches and storage.is_in_upload(path):
        raise InputError(
            f"{location} is not in the Ray job's upload, which leaves out data. "
            "Give a URL or an absolute path."
        )
    if not matches:
        raise InputError(f"{location} does not exist. Check the path.")
    return [
        file
        for match in matches
        for file in (
            [match / n for n in _inside(match.fs, match.path)] if match.is_dir() else [match]
        )
    ]


def _files(location: storage.Location) -> Iterator[File]:
    given = storage.locate(location)
    fixed = given.parts if given.exists() else [*takewhile(_is_literal, given.parts)]
    for path in files_of(location):
        name = str(location) if path == given else str(path)
        if path.suffix.lower() != ".zip":
            yield File(path.fs, path.path, name, _keys(path.parts[len(fixed) : -1]))
            continue
        with explained(name):
            archive = ZipFileSystem(path.fs.open(path.path))  # which can travel to another process
        for member in _inside(archive, ""):
            yield File(archive, member, f"{name}/{member}", _keys(member.split("/")[:-1]))


def _open(file: File, hints: Hints) -> list[Source]:
    """The readers for a file's content. One with no rows has none."""
    endings = [ending.lower() for ending in PurePosixPath(file.path).suffixes]
    if {".xlsx", ".xlsm", ".xls", ".ods"} & set(endings[-1:]):
        return [*tables.sheets(file, hints)]
    with file.opened(unpack=False) as opened:
        if opened.read(4) == b"PAR1":
            return [tables.Parquet(file)]
    with file.opened() as opened:
        market = opened.read(14) == b"%%MatrixMarket"
    if market or endings[-1:] == [".npz"]:
        from scipy import io, sparse

        with file.opened() as opened:
            matrix = io.mmread(opened) if market else sparse.load_npz(opened)
        return [tables.from_sparse(matrix, file.name, first=int(market))]
    with file.decoded(hints.encoding) as text:
        head = _head(text)
        if "\0" in "".join(head[:1]):  # latin-1 takes any bytes for text
            raise UnicodeError
    filled = [line.strip() for line in head if line.strip()]
    if not filled:
        return []
    by_line = {".jsonl", ".ndjson"} & set(endings) or re.match(r'\{\s*["}]', filled[0])
    if re.match(r"\[\s*[{\[]", "".join(filled[:2])) or (".json" in endings and not by_line):
        return [json_array(file, hints.encoding)]
    if len(head[-1]) == lines.LONGEST_LINE:
        raise lines.too_long(file.name)
    if by_line:
        return [JsonLines(file, hints.encoding, head)]
    netflix = lines.NETFLIX_FILM.match(filled[0]) and hints.layout != "lists"
    return [(lines.Netflix if netflix else lines.Delimited)(file, hints, head)]


def _head(text: IO[str]) -> list[str]:
    """The first lines, up to any that is too long."""
    head: list[str] = []
    while len(head) < SAMPLE_LINES and (line := text.readline(lines.LONGEST_LINE)):
        head.append(line)
        if len(line) == lines.LONGEST_LINE:
            break
    return head


def _inside(fs: AbstractFileSystem, folder: str) -> list[str]:
    names = sorted(file.removeprefix(folder).strip("/") for file in fs.find(folder))
    names = [name for name in names if not any(map(_NOT_DATA.fullmatch, name.split("/")))]
    # The Netflix Prize's download keeps titles and unrated pairs beside the ratings.
    return [name for name in names if _NETFLIX_FILE.fullmatch(name)] or names


def _is_literal(part: str) -> bool:
    return not re.search(r"[*?\[]", part)


def _keys(folders: Iterable[str]) -> dict[str, str]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {key: unquote(value) for key, value in pairs}

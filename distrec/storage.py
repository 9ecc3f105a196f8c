"""Paths and URLs. A file that distrec writes appears whole or not at all."""

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from upath import UPath

from distrec.errors import DistrecError, require

Location = str | os.PathLike[str] | UPath
LOCATION_TYPES = (str, os.PathLike, UPath)
_EXTRAS = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gcs"), "gcs": ("gcsfs", "gcs")}
_PARTIAL = ".partial"
LEASE = ".lease"  # the object that locks a folder on a store


def locate(location: Location) -> UPath:
    """An absolute path or a URL, which means the same to every process that can see it."""
    scheme, is_url, _ = str(location).partition("://")
    if not is_url:
        return UPath(Path(str(location)).expanduser().absolute())
    if scheme in _EXTRAS:
        require(*_EXTRAS[scheme])
    try:
        # Another process may write the same folder, so a remembered listing could be stale.
        return UPath(str(location), use_listings_cache=False)
    except ValueError as error:
        raise DistrecError(f"{location}: {error}. Use a path, s3:// or gs://.") from error


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file", "local")


def is_in_upload(path: UPath) -> bool:
    """Under `ray job submit`, a relative path points into the uploaded copy of the code."""
    return "working_dir_files" in path.parts


def may_write(folder: UPath) -> bool:
    return not is_local(folder) or os.access(folder.path, os.W_OK)


def make_folder(path: UPath) -> None:
    """Object stores have no folders to make."""
    if is_local(path):
        if is_in_upload(path):
            raise DistrecError(
                f"{path} is inside the Ray job's upload, which Ray deletes. "
                "Give --out a URL or an absolute path."
            )
        path.mkdir(parents=True, exist_ok=True)


def contents(folder: UPath) -> list[UPath]:
    """What a folder holds, less its lease and the files that a killed process left half written."""
    if not folder.exists():
        return []
    if not folder.is_dir():
        raise DistrecError(f"{folder} is a file, where a folder is needed. Choose another name.")
    return sorted((p for p in folder.iterdir() if not p.name.endswith((_PARTIAL, LEASE))), key=str)


def remove(path: UPath) -> None:
    if path.exists():
        path.fs.rm(path.path, recursive=True)


def remove_drafts(folder: UPath) -> None:
    """Clear away what killed processes left half written."""
    for draft in folder.glob(f".*{_PARTIAL}"):
        draft.unlink(missing_ok=True)


@contextmanager
def publishing(path: UPath) -> Iterator[Path]:
    """Yield a local file to write. It takes the place of `path` only if the block succeeds."""
    make_folder(path.parent)
    folder = path.parent.path if is_local(path) else tempfile.gettempdir()
    draft = Path(folder, f".{path.name}.{uuid.uuid4().hex[:8]}{_PARTIAL}")
    try:
        yield draft
        if is_local(path):
            draft.replace(path.path)
        else:
            path.fs.put_file(str(draft), path.path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def fetched(path: UPath) -> Iterator[Path]:
    """Yield a local file with the content of `path`."""
    if is_local(path):
        yield Path(path.path)
        return
    with tempfile.TemporaryDirectory() as folder:
        path.fs.get_file(path.path, f"{folder}/file")
        yield Path(folder, "file")


def versions(folder: UPath) -> dict[str, object]:
    """For each file's name, something that changes when the file does."""
    listing = folder.fs.ls(folder.path, detail=True)
    return {info["name"].rpartition("/")[2]: _version(info) for info in listing}


@contextmanager
def unchanged(path: UPath, version: object) -> Iterator[IO[bytes]]:
    """Open a file that must still be as `versions` found it."""
    fs = (path if is_local(path) else locate(path)).fs  # a store's client does not survive a fork
    gone = DistrecError(f"{path} was replaced or removed after it was loaded. Load it again.")
    try:
        with fs.open(path.path, "rb") as file:
            if _version(fs.info(path.path)) != version:
                raise gone
            yield file
    except FileNotFoundError:
        raise gone from None


def _version(info: dict[str, Any]) -> object:
    return info["size"], info.get("ETag") or info.get("etag") or info.get("mtime")


def copy(source: UPath, target: UPath) -> None:
    with fetched(source) as local, publishing(target) as draft:
        shutil.copyfile(local, draft)


def write_text(path: UPath, text: str) -> None:
    with publishing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: UPath, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def read_manifest(path: UPath, version: int) -> dict[str, Any]:
    """Read the JSON file that describes a folder, and check its format version."""
    with reading(path):
        manifest = json.loads(path.read_bytes())
        found = int(manifest["format"])
    if found > version:
        raise DistrecError(
            f"{path} has format {found}, and this distrec reads up to {version}. Upgrade distrec."
        )
    return dict(manifest)


@contextmanager
def reading(path: UPath) -> Iterator[None]:
    """Name the file when one that distrec wrote cannot be read back."""
    try:
        yield
    except (DistrecError, MemoryError):
        raise
    except Exception as error:
        raise DistrecError(
            f"{path} is missing or damaged ({error}). Restore it from a copy, or make it again."
        ) from error

"""Paths and URLs. A file that distrec writes appears whole or not at all."""

import json
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from fsspec import register_implementation
from upath import UPath

from distrec.errors import DistrecError, require

Location = str | os.PathLike[str] | UPath
LOCATION_TYPES = (str, os.PathLike, UPath)
_EXTRAS = {"s3": ("distrec.s3", "s3"), "gs": ("gcsfs", "gcs"), "gcs": ("gcsfs", "gcs")}
_PARTIAL = ".partial"
LEASE = ".lease"  # the object that locks a folder on a store
_STORE_CLIENTS = {"aiobotocore", "aiohttp", "botocore", "gcsfs", "google"}
_WRITE_GAP_SECONDS = 1.0  # Google Cloud Storage allows an object one write a second
_written: dict[UPath, float] = {}  # when this process last wrote each object
_unwritten: dict[UPath, bytes] = {}
_writer, _writes = ThreadPoolExecutor(1), list[Future[None]]()
# By name, for a process that is handed its paths and never calls `locate`.
register_implementation("s3", "distrec.s3.S3", clobber=True)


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
    if is_local(folder):
        return os.access(folder.path, os.W_OK)
    try:
        with probe(folder):
            return True
    except OSError:
        return False


@contextmanager
def probe(folder: UPath) -> Iterator[UPath]:
    """An empty file that is in the folder for a while."""
    (file := folder / f".{uuid.uuid4().hex}{_PARTIAL}").write_bytes(b"")
    try:
        yield file
    finally:
        file.unlink()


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
            _await_turn(path)
            path.fs.put_file(str(draft), path.path)
            _written[path] = time.monotonic()
    finally:
        draft.unlink(missing_ok=True)


def write_soon(path: UPath, content: bytes) -> None:
    """For a file that changes often. A store gets its latest content once a second at most."""

    def write() -> None:
        if path in _unwritten:
            _await_turn(path)
            with publishing(path) as draft:
                draft.write_bytes(_unwritten.pop(path))

    _unwritten[path] = content
    if is_local(path):
        write()
    else:
        _writes.append(_writer.submit(write))


def flush() -> None:
    """Wait for what `write_soon` was given."""
    while _writes:
        _writes.pop(0).result()


def _await_turn(path: UPath) -> None:
    if path in _written:
        time.sleep(max(0, _written[path] + _WRITE_GAP_SECONDS - time.monotonic()))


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
    if not is_local(source) and source.protocol == target.protocol:  # the store does it
        _await_turn(target)
        source.fs.cp_file(source.path, target.path)
        _written[target] = time.monotonic()
        return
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
    except PermissionError as error:
        raise DistrecError(f"{path} may not be read: {error}.") from error
    except Exception as error:
        if is_passing(error):
            raise ConnectionError(f"{path} could not be fetched: {error}") from error
        raise DistrecError(
            f"{path} is missing or damaged ({error}). Restore it from a copy, or make it again."
        ) from error


def is_passing(error: BaseException) -> bool:
    """Whether the network or a store failed, so that another try may succeed."""
    if isinstance(error, DistrecError | FileNotFoundError | FileExistsError | PermissionError):
        return False
    libraries = {type(each).__module__.partition(".")[0] for each in (error, error.__cause__)}
    return isinstance(error, ConnectionError | TimeoutError) or bool(libraries & _STORE_CLIENTS)

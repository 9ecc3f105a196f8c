"""Trees of tensors as safetensors files. Dataclasses come back as mappings, so no code is named.

Several workers each write their shards to a part. The tree's own file, which names the parts,
is replaced last, so a tree is always whole.
"""

import dataclasses
import errno
import json
import math
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from upath import UPath

from distrec import storage
from distrec.parallel.group import ALONE, Group
from distrec.parallel.shard import Shard, marked_like
from distrec.runs.migration import upgraded_fields


def save_tree(path: UPath, tree: Any, group: Group = ALONE) -> None:
    """Every worker calls this. A tensor that the tree holds twice is stored once."""
    tensors: dict[str, Tensor] = {}
    metadata = {"tree": _described(tree, "", tensors, {})}
    shards, parts = {name: x for name, x in tensors.items() if isinstance(x, Shard)}, []
    if shards and group.size > 1:
        version = group.once(lambda: uuid.uuid4().hex[:8])
        parts = [f"{path.stem}.{version}.{rank}{path.suffix}" for rank in range(group.size)]
        _write(path.with_name(parts[group.rank]), {name: tensors.pop(name) for name in shards}, {})
    lengths = group.gather({name: len(shard) for name, shard in shards.items()})

    def publish() -> None:
        rows = {name: sum(each[name] for each in lengths) for name in shards}
        _write(path, tensors, metadata | {"rows": rows, "parts": parts})
        _remove_parts(path, but=parts)

    group.once(publish)


def load_tree(path: UPath, group: Group = ALONE) -> Any:
    """Of what was saved as shards, by any number of workers, each worker reads only its own."""
    with storage.reading(path), storage.fetched(path) as local:
        with safe_open(local, "pt") as file:
            metadata = {key: json.loads(text) for key, text in file.metadata().items()}
            rows, parts, names = metadata.get("rows", {}), metadata.get("parts", []), file.keys()
        # Copied, since they are mapped, and would change if someone wrote over the file.
        tensors = {name: _mapped(local, name).clone() for name in names if name not in rows}
        if not parts:
            _fill(tensors, rows, local, 0, 1, group)
    for number, name in enumerate(parts):
        if (number - group.rank) % math.gcd(len(parts), group.size) == 0:
            part = path.with_name(name)
            with storage.reading(part), storage.fetched(part) as local:
                _fill(tensors, rows, local, number, len(parts), group)
    if group.size > 1:
        tensors |= {name: Shard.of(tensors[name], group) for name in rows}
    with storage.reading(path):
        return _built(metadata["tree"], tensors)


def remove_tree(path: UPath) -> None:
    storage.remove(path)
    _remove_parts(path, but=[])


def _write(path: UPath, tensors: dict[str, Tensor], metadata: dict[str, Any]) -> None:
    with storage.publishing(path) as draft:
        draft.touch()
        mode = draft.stat().st_mode
        try:
            save_file(tensors, draft, {key: json.dumps(each) for key, each in metadata.items()})
        except SafetensorError as error:
            code = errno.ENOSPC if os.strerror(errno.ENOSPC) in str(error) else errno.EIO
            raise OSError(code, str(error), str(path)) from error
        draft.chmod(mode)  # safetensors makes its files private, whatever the umask


def _remove_parts(path: UPath, but: list[str]) -> None:
    for part in path.parent.glob(f"{path.stem}.*{path.suffix}"):
        if part.name not in but:
            storage.remove(part)


def _mapped(file: Path, name: str) -> Tensor:
    """The file is opened for each tensor, so that only one is mapped at a time."""
    with safe_open(file, "pt") as opened:
        return opened.get_tensor(name)


def _fill(
    tensors: dict[str, Tensor], rows: dict[str, int], file: Path, part: int, parts: int, to: Group
) -> None:
    """Copy this worker's rows out of a file that has each table's rows `part::parts`."""
    period = math.lcm(parts, to.size)
    first = next(row for row in range(part, period, parts) if row % to.size == to.rank)
    for name, total in rows.items():
        stored = _mapped(file, name)
        if name not in tensors:
            tensors[name] = stored.new_empty(len(range(to.rank, total, to.size)), *stored.shape[1:])
        mine = stored[first // parts :: period // parts]
        tensors[name][first // to.size :: period // to.size] = mine


def _described(node: Any, name: str, tensors: dict[str, Tensor], names: dict[object, str]) -> Any:
    """A node as JSON. Its tensors go into `tensors`, and `names` tells which are there already."""
    if isinstance(node, Tensor):
        memory = node.data_ptr() or name  # an empty tensor has none
        name = names.setdefault((memory, node.shape, node.stride(), node.dtype, type(node)), name)
        # Safetensors refuses two views of one memory, so the second is copied.
        shared = names.setdefault(node.untyped_storage().data_ptr(), name) != name
        tensors[name] = marked_like(node.detach().to("cpu", copy=shared).contiguous(), node)
        return {"tensor": name}
    if isinstance(node, list):
        return [_described(each, f"{name}.{at}", tensors, names) for at, each in enumerate(node)]
    if dataclasses.is_dataclass(node):
        node = {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    if isinstance(node, Mapping):
        fields = {
            key: _described(each, f"{name}.{key}".lstrip("."), tensors, names)
            for key, each in node.items()
        }
        return {"fields": fields}
    return node


def _built(node: Any, tensors: Mapping[str, Tensor]) -> Any:
    if isinstance(node, list):
        return [_built(each, tensors) for each in node]
    if not isinstance(node, dict):
        return node
    if "tensor" in node:
        return tensors[node["tensor"]]
    return {key: _built(each, tensors) for key, each in upgraded_fields(node).items()}

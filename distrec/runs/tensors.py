"""Trees of tensors as safetensors files. Dataclasses come back as mappings, so no code is named."""

import dataclasses
import errno
import json
import os
from collections.abc import Mapping
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from upath import UPath

from distrec import storage
from distrec.runs.migration import upgraded_fields


def save_tree(path: UPath, tree: Any) -> None:
    """A tensor that the tree holds twice is stored once."""
    tensors: dict[str, Tensor] = {}
    description = json.dumps(_described(tree, "", tensors, {}))
    with storage.publishing(path) as draft:
        draft.touch()
        mode = draft.stat().st_mode
        try:
            save_file(tensors, draft, {"tree": description})
        except SafetensorError as error:
            code = errno.ENOSPC if os.strerror(errno.ENOSPC) in str(error) else errno.EIO
            raise OSError(code, str(error), str(path)) from error
        draft.chmod(mode)  # safetensors makes its files private, whatever the umask


def load_tree(path: UPath) -> Any:
    with storage.reading(path), storage.fetched(path) as local, safe_open(local, "pt") as file:
        # Copied, since they are mapped, and would change if someone wrote over the file.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        return _built(json.loads(file.metadata()["tree"]), tensors)


def _described(node: Any, name: str, tensors: dict[str, Tensor], names: dict[object, str]) -> Any:
    """A node as JSON. Its tensors go into `tensors`, and `names` tells which are there already."""
    if isinstance(node, Tensor):
        name = names.setdefault((node.data_ptr(), node.shape, node.stride(), node.dtype), name)
        # Safetensors refuses two views of one memory, so the second is copied.
        shared = names.setdefault(node.untyped_storage().data_ptr(), name) != name
        tensors[name] = node.detach().to("cpu", copy=shared).contiguous()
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

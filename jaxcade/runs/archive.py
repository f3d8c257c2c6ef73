"""Pytrees and plain Python values in one `.npz` file, which is checksummed and holds no pickle."""

import json
import sys
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxcade import RunError
from jaxcade.runs.files import write_arrays

Arrays = dict[str, np.ndarray]
NOTES = "__notes__"


class DamagedError(RunError):
    """A saved file is missing, cut short or fails its checksum."""


def named_leaves(tree: Any) -> dict[str, Any]:
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def fill(template: Any, arrays: Arrays, source: Path, prefix: str = "") -> Any:
    """`template` with each leaf replaced by the array of its name."""

    def find(path: Any, leaf: Any) -> np.ndarray:
        name = prefix + _name(path)
        saved = arrays[name].shape if name in arrays else "missing"
        if saved != leaf.shape:
            raise RunError(
                f"{source} does not fit this agent: {name} is {saved} there and {leaf.shape} here. "
                "Use the same network settings, code and kind of env, or start afresh."
            )
        return arrays[name]

    return jax.tree.map_with_path(find, template)


def save(path: Path, arrays: dict[str, Any], notes: Any = None) -> None:
    """`notes` may nest dicts, lists, tuples, numbers, strings, and NumPy, JAX or PyTorch arrays."""
    arrays = dict(arrays)
    text = json.dumps(_encode(notes, arrays))
    write_arrays(path, {**arrays, NOTES: np.frombuffer(text.encode(), np.uint8)})


def load(path: Path, prefix: str = "") -> tuple[Arrays, Any]:
    """The arrays whose names start with `prefix`, and the notes if that is empty."""
    try:
        with path.open("rb") as stream, np.load(stream) as file:
            arrays = {name: file[name] for name in file.files if name.startswith(prefix)}
        return arrays, None if prefix else _decode(json.loads(arrays[NOTES].tobytes()), arrays)
    except (OSError, EOFError, ValueError, KeyError, RuntimeError, zipfile.BadZipFile) as error:
        raise DamagedError(f"{path} is damaged or missing ({error}).") from None


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    tensor = "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)
    if tensor or isinstance(value, np.ndarray | np.generic | jax.Array):
        name = f"{NOTES}/{len(arrays)}"
        arrays[name] = value.detach().cpu().numpy() if tensor else np.asarray(value)
        return ["tensor" if tensor else "scalar" if np.isscalar(value) else "array", name]
    if isinstance(value, dict):
        return ["dict", [_encode(item, arrays) for item in value.items()]]
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return [kind, [_encode(item, arrays) for item in value]]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise RunError(
        f"A checkpoint cannot hold a {type(value).__name__}. Let the env's state_dict() return "
        "only dicts, lists, tuples, numbers, strings and arrays."
    )


def _decode(value: Any, arrays: Arrays) -> Any:
    match value:
        case ["array", name]:
            return arrays[name]
        case ["scalar", name]:
            return arrays[name][()]
        case ["tensor", name]:
            import torch

            return torch.from_numpy(arrays[name])
        case [kind, items]:
            container = {"dict": dict, "list": list, "tuple": tuple}[kind]
            return container(_decode(item, arrays) for item in items)
    return value

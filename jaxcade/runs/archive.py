"""Pytrees and plain Python values in one `.npz` file, which is checksummed and holds no pickle."""

import json
import sys
import zipfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcade import RunError
from jaxcade.distributed.stacked import is_key
from jaxcade.runs.files import replacing

Arrays = dict[str, np.ndarray]
NOTES = "__notes__"
PLAIN_VALUES = "dicts, lists, tuples, numbers, strings and arrays"


class DamagedError(RunError):
    """A saved file is missing, cut short or fails its checksum."""


def named_leaves(tree: Any, is_leaf: Any = None) -> dict[str, Any]:
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree, is_leaf)}


def plain(leaf: Any) -> np.ndarray:
    array = np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
    if array.dtype == object:
        raise RunError(
            f"A checkpoint cannot hold a {type(leaf).__name__}. Let the state, and an env's "
            f"state_dict(), hold only pytrees of {PLAIN_VALUES}."
        )
    return array


def fill(template: Any, arrays: Arrays, source: Path, on_device: bool = True) -> Any:
    """`template` with each leaf replaced by the array of its name, as the same kind of value."""

    def find(path: Any, leaf: Any) -> Any:
        name, wanted = (
            _name(path),
            jax.eval_shape(jax.random.key_data, leaf) if is_key(leaf) else leaf,
        )
        saved = arrays[name].shape if name in arrays else "missing"
        if saved != np.shape(wanted):
            raise RunError(
                f"{source} does not fit this agent: {name} is {saved} there and {np.shape(wanted)} "
                "here. Use the same network settings, code and kind of env, or start afresh."
            )
        array = arrays[name].view(leaf.dtype) if arrays[name].dtype.kind == "V" else arrays[name]
        if is_key(leaf):
            return jax.random.wrap_key_data(jnp.asarray(array), impl=jax.random.key_impl(leaf))
        if isinstance(leaf, np.ndarray | np.generic) or not on_device:
            return array[()] if isinstance(leaf, np.generic) else array
        return array.item() if np.isscalar(leaf) else jax.device_put(array)

    return jax.tree.map_with_path(find, template)


def save(path: Path, arrays: dict[str, Any], notes: Any = None) -> None:
    """`notes` may nest dicts, lists, tuples, numbers, strings, and NumPy, JAX or PyTorch arrays."""
    arrays = dict(arrays)
    arrays[NOTES] = np.frombuffer(json.dumps(_encode(notes, arrays)).encode(), np.uint8)
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **{name: plain(x) for name, x in arrays.items()})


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
        arrays[name] = value.detach().cpu().numpy() if tensor else value
        if is_key(value):
            return ["key", name, str(jax.random.key_impl(value))]
        if isinstance(value, jax.Array):
            return ["jax", name, value.dtype.name]
        return ["tensor" if tensor else "scalar" if np.isscalar(value) else "array", name]
    if isinstance(value, dict):
        return ["dict", [_encode(item, arrays) for item in value.items()]]
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return [kind, [_encode(item, arrays) for item in value]]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise RunError(
        f"A checkpoint cannot hold a {type(value).__name__}. Let an env's state_dict(), and a "
        f"field of the state that changes its form, hold only {PLAIN_VALUES}."
    )


def _decode(value: Any, arrays: Arrays) -> Any:
    match value:
        case ["array", name]:
            return arrays[name]
        case ["scalar", name]:
            return arrays[name][()]
        case ["jax", name, dtype]:
            return jax.device_put(arrays[name].view(jnp.dtype(dtype)))
        case ["key", name, impl]:
            return jax.random.wrap_key_data(jnp.asarray(arrays[name]), impl=impl)
        case ["tensor", name]:
            import torch

            return torch.from_numpy(arrays[name])
        case [kind, items]:
            container = {"dict": dict, "list": list, "tuple": tuple}[kind]
            return container(_decode(item, arrays) for item in items)
    return value

"""What a function does with its inputs, read off its jaxpr without computing anything."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from networks.conv import plain_convolutions

ELEMENTWISE = frozenset(
    "abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp "  # noqa: SIM905
    "convert_element_type copy copy_p cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 "
    "floor ge gt integer_pow is_finite layout_constraint le lgamma log log1p logistic lt max min "
    "mul ne neg not optimization_barrier or pow rem round rsqrt select_n sign sin sinh sqrt "
    "square stop_gradient sub tan tanh xor".split()
)
# These can only mix samples by dropping the batch's axis or by changing its length.
BY_AXES = frozenset(
    "argmax argmin broadcast_in_dim concatenate dot_general dynamic_slice reduce_and "  # noqa: SIM905
    "reduce_max reduce_min reduce_or reduce_prod reduce_sum slice split squeeze stack transpose "
    "unstack".split()
)
# Derivatives written by hand are not in the jaxpr. Those of JAX and of this package mix nothing.
KNOWN_DERIVATIVES = tuple(str(Path(file).parent) for file in (jax.__file__, __file__))
OURS = ("dense.py", "fusion.py")


class _Mixes(Exception):
    """Samples may meet, or their number or position may matter."""


def keeps_samples_apart(function: Callable[[Any], Any], batch: Any, pieces: int) -> bool:
    """Whether `function` on equal pieces of a batch gives the pieces of its result on the whole.

    It is traced at both sizes, so the axis that differs in any array is the batch's. Every
    operation must be known to leave that axis alone, so False may also mean "cannot tell".
    """
    leaves = jax.tree.leaves(batch)
    if any(not np.ndim(x) or x.shape[0] % pieces for x in leaves):
        return False

    def traced(parts: int) -> Any:
        def part(x: Any) -> Any:
            return jax.ShapeDtypeStruct((x.shape[0] // parts, *x.shape[1:]), x.dtype)

        with plain_convolutions():  # The CPU's form merges the batch's axis with others.
            return jax.make_jaxpr(function)(jax.tree.map(part, batch))

    whole = traced(1)
    try:
        piece = traced(pieces)
        _compare(whole, piece, pieces)
        outputs = zip(whole.jaxpr.outvars, piece.jaxpr.outvars, strict=True)
        return all(_batch_axis(*pair, pieces) == 0 for pair in outputs)
    except Exception:  # Also a function that fails on a piece, or takes another path there.
        return False


def _compare(whole: Any, piece: Any, pieces: int) -> None:
    for a, b in zip(getattr(whole, "consts", ()), getattr(piece, "consts", ()), strict=True):
        if a is not b and not np.array_equal(a, b):
            raise _Mixes
    for large, small in zip(whole.eqns, piece.eqns, strict=True):
        inputs, outputs = (
            [_batch_axis(a, b, pieces) for a, b in zip(*pair, strict=True)]
            for pair in ((large.invars, small.invars), (large.outvars, small.outvars))
        )
        batched = any(axis is not None for axis in inputs + outputs)
        if large.primitive is not small.primitive:
            raise _Mixes
        if inner := list(zip(_inner(large), _inner(small), strict=True)):
            if batched and not _is_plain_call(large, small):
                raise _Mixes
            for pair in inner:
                _compare(*pair, pieces)
        elif not batched:
            if large.params != small.params:
                raise _Mixes
        elif None in outputs or not _leaves_alone(large, small, inputs, outputs[0]):
            raise _Mixes


def _batch_axis(large: Any, small: Any, pieces: int) -> int | None:
    if isinstance(large, Literal) and not np.array_equal(large.val, small.val, equal_nan=True):
        raise _Mixes
    sizes = list(zip(large.aval.shape, small.aval.shape, strict=True))
    axes = [axis for axis, (a, b) in enumerate(sizes) if a != b]
    if len(axes) > 1 or any(sizes[axis][0] != pieces * sizes[axis][1] for axis in axes):
        raise _Mixes
    return axes[0] if axes else None


def _leaves_alone(large: Any, small: Any, inputs: list[int | None], out: Any) -> bool:
    name, params, axis = large.primitive.name, large.params, inputs[0] if inputs else None
    shapes = [var.aval.shape for var in (*large.invars, *large.outvars)]
    if name in ELEMENTWISE:
        return params.get("y") == small.params.get("y")  # The exponent of integer_pow.
    if name in BY_AXES:
        lengths = {shape[i] for shape, i in zip(shapes, inputs, strict=False) if i is not None}
        return lengths == {shapes[-1][out]} or (name == "broadcast_in_dim" and not lengths)
    if name == "reshape":
        before, after = math.prod(shapes[0][:axis]), math.prod(shapes[-1][:out])
        return before == after and params["dimensions"] is None
    if name == "pad":
        return axis is not None and not any(params["padding_config"][axis])
    if name.startswith("cum") or name in ("iota", "sort"):
        return params.get("axis", params.get("dimension")) != out
    if name == "rev":
        return out not in params["dimensions"]
    if name.startswith("reduce_window"):
        return params["window_dimensions"][out] == 1 and not any(params["padding"][out])
    if name == "conv_general_dilated":
        return inputs == [params["dimension_numbers"].lhs_spec[0], None]
    if name == "gather":  # A lookup in a table, in a sample's own row, or of the same for all.
        own_row = axis in params["dimension_numbers"].operand_batching_dims
        return axis is None or own_row or params["slice_sizes"][axis] == shapes[0][axis]
    return False


def _is_plain_call(large: Any, small: Any) -> bool:
    name = large.primitive.name
    if name.startswith("custom_"):
        inner = next(_inner(large))
        file = Path(getattr(inner, "jaxpr", inner).debug_info.func_filename)
        of_jax, of_networks = map(file.is_relative_to, KNOWN_DERIVATIVES)
        return of_jax or (of_networks and file.name in OURS)
    known = name in ("jit", "pjit", "closed_call", "checkpoint", "remat2", "cond", "while", "scan")
    return known and large.params.get("length") == small.params.get("length")


def _inner(equation: Any) -> Iterator[Any]:
    for value in equation.params.values():
        yield from (x for x in (value if type(value) is tuple else [value]) if hasattr(x, "eqns"))


def hidden_weights(function: Callable[[Any, Any], Any], params: Any, inputs: Any) -> set[int]:
    """The numbers of the leaves of `params` in matrix products that feed a later such product."""
    jaxpr, count = jax.make_jaxpr(function)(params, inputs).jaxpr, len(jax.tree.leaves(params))
    matrices = [{i} if np.ndim(x) > 1 else set() for i, x in enumerate(jax.tree.leaves(params))]
    made_of = dict(zip(jaxpr.invars, matrices, strict=False))  # Arrays made of weights alone.
    passed = {var: set[int]() for var in jaxpr.invars[count:]}  # Activations, by layers passed.
    hidden = set[int]()
    for equation in jaxpr.eqns:
        used = [var for var in equation.invars if not isinstance(var, Literal)]
        weights, layers = (set().union(*(of.get(v, ()) for v in used)) for of in (made_of, passed))
        if not any(var in passed for var in used):
            made_of |= dict.fromkeys(equation.outvars, weights)
            continue
        if weights and _multiplies(equation):
            hidden, layers = hidden | layers, layers | weights
        passed |= dict.fromkeys(equation.outvars, layers)
    return hidden


def _multiplies(equation: Any) -> bool:
    inside = (each for jaxpr in _inner(equation) for each in jaxpr.eqns)
    products = "dot_general", "conv_general_dilated"
    return equation.primitive.name in products or any(map(_multiplies, inside))

"""An update as a compiled call for each minibatch, so that acting gets a turn between any two.

An accelerator runs one call at a time, in order. Behind an update in one piece, the envs of
`overlap` would wait for their actions. So the update is traced once for each loop of minibatches
in it, as far as that loop, and given the results of the loops before.
"""

import threading
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

_stage = threading.local()


class _Reached(Exception):
    """Carries the arguments of a loop out of the function that is being traced."""


def scan(step: Callable[[Any, Any], Any], carry: Any, rows: Any) -> Any:
    """`jax.lax.scan`, at which `in_parts` may divide the function that calls it."""
    if getattr(_stage, "trace", None) != get_opaque_trace_state():
        return jax.lax.scan(step, carry, rows)
    if _stage.results:
        return _stage.results.pop(0)
    raise _Reached(step, carry, rows)


def in_parts(function: Callable[..., Any], donate: tuple[str, ...], **options: Any) -> Any:
    """`function(**arguments)`. Each part is waited for, or all would be queued at once."""
    stages: dict[Any, tuple[Any, Any]] = {}

    def attempt(donated: Any, others: Any, results: list[Any]) -> Any:
        _stage.trace, _stage.results = get_opaque_trace_state(), list(results)
        try:
            return function(**donated, **others)
        finally:
            _stage.trace = None

    def prepare(*arguments: Any) -> tuple[Any, Any]:
        """The part up to the next loop and one step of that, or else the whole and None."""
        found: list[Any] = []

        def before_loop(*arguments: Any) -> Any:
            try:
                attempt(*arguments)
                return None
            except _Reached as reached:
                step, carry, rows = reached.args
            body, shapes = jax.make_jaxpr(step, return_shape=True)(carry, rows[0])
            found[:] = body.jaxpr, jax.tree.structure(shapes)
            return carry, body.consts, list(rows)

        def minibatch(carry: Any, constants: Any, row: Any) -> Any:
            outputs = jax.core.eval_jaxpr(found[0], constants, *jax.tree.leaves((carry, row)))
            return jax.tree.unflatten(found[1], outputs)

        first = jax.jit(before_loop, **options)
        if first.eval_shape(*arguments) is None:
            return jax.jit(attempt, donate_argnums=0, **options), None
        return first, jax.jit(minibatch, **options)

    def call(**others: Any) -> Any:
        donated, results = {name: others.pop(name) for name in donate}, list[Any]()
        leaves, structure = jax.tree.flatten((donated, others))
        form = structure, tuple(map(jax.typeof, leaves))
        while True:
            if (key := (form, len(results))) not in stages:
                stages[key] = prepare(donated, others, results)
            part, minibatch = stages[key]
            if not minibatch:
                return part(donated, others, results)
            (carry, constants, rows), outputs = part(donated, others, results), []
            for row in rows:
                carry, output = jax.block_until_ready(minibatch(carry, constants, row))
                outputs.append(output)
            results.append((carry, _stacked(outputs)))

    return call


_stacked = jax.jit(lambda trees: jax.tree.map(lambda *x: jax.numpy.stack(x), *trees))

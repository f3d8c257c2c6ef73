"""A way to stop XLA's CPU backend from fusing what is faster apart."""

import jax
from jax import Array
from jax.experimental.layout import Layout, with_layout_constraint


@jax.custom_jvp
def materialized(x: Array) -> Array:
    """`x`, written to memory once and in the order of its axes.

    XLA would otherwise compute it anew for each reader, and in a loop that it cannot vectorise if
    a reader reshapes it. It drops barriers before it fuses, but keeps a layout that is asked for.
    """
    if jax.default_backend() != "cpu":
        return x
    return with_layout_constraint(x, Layout(tuple(range(x.ndim))))


materialized.defjvp(lambda primals, tangents: (materialized(primals[0]), tangents[0]))

"""A way to stop XLA's CPU backend from fusing what is faster apart."""

import jax
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata


@jax.custom_jvp
def materialized(x: Array) -> Array:
    """`x`, written to memory once.

    XLA would otherwise compute it anew for each reader, and in a loop that it cannot vectorise if
    a reader reshapes it. It drops barriers before it fuses, but keeps a call that is so marked.
    """
    return set_xla_metadata(jax.jit(lax.optimization_barrier)(x), inlineable="false")


materialized.defjvp(lambda primals, tangents: (materialized(primals[0]), tangents[0]))

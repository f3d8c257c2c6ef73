"""Dense layers whose gradients take the form that is fastest on a CPU.

XLA has fast kernels for a product whose left factor lies untransposed in memory, and whose right
factor is the smaller one. The products that JAX derives for a gradient often miss them.
"""

from typing import Any

import jax
from flax import nnx
from jax import Array, lax

from networks.fusion import materialized


def dense(inputs: int, outputs: int, **options: Any) -> nnx.Linear:
    """An `nnx.Linear`, with the same options, parameters and results."""
    return nnx.Linear(inputs, outputs, dot_general=_dot_general, **options)


def _dot_general(x: Array, kernel: Array, *args: Any, **kwargs: Any) -> Array:
    return product(x, kernel) if x.ndim == 2 else lax.dot_general(x, kernel, *args, **kwargs)


def product(x: Array, kernel: Array) -> Array:
    """`x @ kernel`, of two matrices."""
    return _cpu_product(x, kernel) if jax.default_backend() == "cpu" else x @ kernel


def _is_narrow(inputs: int, outputs: int) -> bool:
    """Whether transposing the outputs' gradient is cheaper than transposing the inputs."""
    return outputs < 16 or outputs <= min(32, inputs / 3)


@jax.custom_jvp
def _cpu_product(x: Array, kernel: Array) -> Array:
    return x @ kernel


@_cpu_product.defjvp
def _tangent(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """A gradient is the transpose of this. Barriers keep XLA from folding its transposes away."""
    (x, kernel), (dx, dkernel), keep = primals, tangents, lax.optimization_barrier
    if kernel.size > 8 * x.size:
        from_x = keep(lax.dot_general(kernel, keep(dx.T), (((0,), (0,)), ((), ())))).T
    else:
        from_x = dx @ kernel
    if _is_narrow(*kernel.shape):
        from_kernel = keep(lax.dot_general(keep(dkernel.T), x, (((1,), (1,)), ((), ())))).T
    else:
        from_kernel = lax.dot_general(keep(materialized(x).T), dkernel, (((0,), (0,)), ((), ())))
    return _cpu_product(x, kernel), from_x + from_kernel

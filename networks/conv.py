"""Convolution and pooling, in the form that is fastest on each platform.

XLA's CPU backend is slow at strided convolutions, and over ten times slower at a convolution's
gradient inside a loop. On a CPU, strides are therefore folded into the channels and gradients are
plain matrix products. The parameters are the same everywhere.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax

# `with plain_convolutions():` traces XLA's own form on a CPU too, as forward-mode derivatives need.
_plain = jax.make_user_context(default_value=False)
plain_convolutions = functools.partial(_plain, True)


class Conv(nnx.Module):
    """A square convolution over `[batch, height, width, channels]`."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        stride: int = 1,
        padding: int = 0,
        *,
        init: nnx.Initializer,
        rngs: nnx.Rngs,
    ) -> None:
        self.kernel = nnx.Param(init(rngs.params(), (size, size, inputs, outputs)))
        self.bias = nnx.Param(jnp.zeros(outputs))
        self.stride, self.padding = stride, padding

    def __call__(self, x: Array) -> Array:
        x = jnp.pad(x, ((0, 0), (self.padding,) * 2, (self.padding,) * 2, (0, 0)))
        form = cpu_conv if jax.default_backend() == "cpu" and not _plain.value else plain_conv
        return form(x, self.kernel[...], self.stride) + self.bias[...]


def plain_conv(x: Array, kernel: Array, stride: int = 1) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), "VALID", dimension_numbers=layout)


def cpu_conv(x: Array, kernel: Array, stride: int) -> Array:
    """`plain_conv`, for kernels whose size is a multiple of the stride."""
    kernel = jnp.moveaxis(_space_to_depth(jnp.moveaxis(kernel, -1, 0), stride), 0, -1)
    return _unit_stride_conv(_space_to_depth(x, stride), kernel)


def max_pool(x: Array) -> Array:
    """The maximum over 3x3 windows at stride 2, with one pixel of padding.

    Written with slices, as the gradient of `lax.reduce_window` is a serial loop on a CPU.
    """
    for axis in (1, 2):
        size = x.shape[axis]
        padding = [(1, 1) if other == axis else (0, 0) for other in range(x.ndim)]
        x = jnp.pad(x, padding, constant_values=-jnp.inf)
        left, middle, right = (lax.slice_in_dim(x, i, i + size, 2, axis) for i in range(3))
        x = jnp.maximum(jnp.maximum(left, middle), right)
    return x


def _space_to_depth(x: Array, block: int) -> Array:
    batch, height, width, channels = x.shape
    rows, columns = height // block, width // block
    x = x[:, : rows * block, : columns * block]
    x = x.reshape(batch, rows, block, columns, block, channels).transpose(0, 1, 3, 2, 4, 5)
    return x.reshape(batch, rows, columns, -1)


def _patches(x: Array, size: int) -> Array:
    rows, columns = x.shape[1] - size + 1, x.shape[2] - size + 1
    taps = [x[:, i : i + rows, j : j + columns] for i in range(size) for j in range(size)]
    return jnp.concatenate(taps, axis=-1)


def _unit_stride_conv(x: Array, kernel: Array) -> Array:
    """Either the input or the output is held once for each tap. The narrower one is."""
    inputs, outputs = kernel.shape[2:]
    return (_by_output_taps if outputs < inputs else _by_input_patches)(x, kernel)


def _product(x: Array, matrix: Array) -> Array:
    return (x.reshape(-1, len(matrix)) @ matrix).reshape(*x.shape[:-1], -1)


def _summed_outer(small: Array, large: Array) -> Array:
    """Transposing the small factor is twice as fast; the barrier stops XLA from undoing that."""
    small, large = (x.reshape(-1, x.shape[-1]) for x in (small, large))
    return lax.optimization_barrier(small.T @ large)


@jax.custom_vjp
def _by_input_patches(x: Array, kernel: Array) -> Array:
    return _patches_forward(x, kernel)[0]


def _patches_forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    patches = _patches(x, len(kernel))
    return _product(patches, kernel.reshape(patches.shape[-1], -1)), (x, patches, kernel)


def _patches_backward(saved: tuple[Array, Array, Array], dy: Array) -> tuple[Array, Array]:
    x, patches, kernel = saved
    dpatches = _product(dy, kernel.reshape(patches.shape[-1], -1).T)
    (dx,) = jax.vjp(lambda x: _patches(x, len(kernel)), x)[1](dpatches)
    return dx, _summed_outer(dy, patches).T.reshape(kernel.shape)


@jax.custom_vjp
def _by_output_taps(x: Array, kernel: Array) -> Array:
    return _taps_forward(x, kernel)[0]


def _taps_forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    size, _, inputs, outputs = kernel.shape
    rows, columns = x.shape[1] - size + 1, x.shape[2] - size + 1
    taps = _product(x, jnp.moveaxis(kernel, 2, 0).reshape(inputs, -1))
    taps = taps.reshape(*x.shape[:3], size, size, outputs)
    shifted = [taps[:, i : i + rows, j : j + columns, i, j] for i, j in np.ndindex(size, size)]
    return sum(shifted[1:], shifted[0]), (x, kernel)


def _taps_backward(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = saved
    size, _, inputs, outputs = kernel.shape
    dtaps = _patches(jnp.pad(dy, ((0, 0), (size - 1,) * 2, (size - 1,) * 2, (0, 0))), size)
    dx = _product(dtaps, kernel[::-1, ::-1].swapaxes(2, 3).reshape(-1, inputs))
    dkernel = _summed_outer(dtaps, x) if dtaps.size <= x.size else _summed_outer(x, dtaps).T
    return dx, dkernel.reshape(size, size, outputs, inputs).swapaxes(2, 3)[::-1, ::-1]


_by_input_patches.defvjp(_patches_forward, _patches_backward)
_by_output_taps.defvjp(_taps_forward, _taps_backward)

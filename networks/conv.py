"""Convolution and pooling, in the form that is fastest on each platform.

XLA's CPU backend is slow at strided convolutions, and over ten times slower at a convolution's
gradient inside a loop. On a CPU, strides are therefore folded into the channels and gradients are
plain matrix products. The parameters are the same everywhere.
"""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax

SQUARINGS = 7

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
        spectral_norm: bool = False,
    ) -> None:
        self.kernel = nnx.Param(init(rngs.params(), (size, size, inputs, outputs)))
        self.bias = nnx.Param(jnp.zeros(outputs))
        self.stride, self.padding, self.spectral_norm = stride, padding, spectral_norm

    def __call__(self, x: Array) -> Array:
        chex.assert_shape(x, (None, None, None, self.kernel.shape[2]))
        x = jnp.pad(x, ((0, 0), (self.padding,) * 2, (self.padding,) * 2, (0, 0)))
        form = cpu_conv if jax.default_backend() == "cpu" and not _plain.value else plain_conv
        kernel = spectrally_normalized(self.kernel[...]) if self.spectral_norm else self.kernel[...]
        return form(x, kernel, self.stride) + self.bias[...]


def spectrally_normalized(kernel: Array) -> Array:
    """Divided by its largest singular value as a matrix [inputs, outputs] (Miyato et al., 2018).

    Squaring the small Gram matrix makes 2^SQUARINGS power iterations, so no vector is carried over.
    """
    matrix = kernel.reshape(-1, kernel.shape[-1]).astype(jnp.float32)
    gram = lax.stop_gradient(matrix.T @ matrix)
    for _ in range(SQUARINGS):
        gram = gram / jnp.trace(gram)
        gram = gram @ gram
    direction = gram[jnp.diagonal(gram).argmax()]
    largest = jnp.linalg.norm(matrix @ direction) / jnp.linalg.norm(direction)
    return kernel / largest.astype(kernel.dtype)


def plain_conv(x: Array, kernel: Array, stride: int = 1) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), "VALID", dimension_numbers=layout)


def cpu_conv(x: Array, kernel: Array, stride: int) -> Array:
    """`plain_conv`. Zeros fill the kernel up to a multiple of the stride."""
    if spare := -len(kernel) % stride:
        kernel = jnp.pad(kernel, ((0, spare), (0, spare), (0, 0), (0, 0)))
        x = jnp.pad(x, ((0, 0), (0, spare), (0, spare), (0, 0)))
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


def adaptive_max_pool(x: Array, side: int) -> Array:
    """The maximum over each of `side` x `side` windows, which overlap where they must."""
    for axis in (1, 2):
        size = x.shape[axis]
        bounds = [(i * size // side, -(-(i + 1) * size // side)) for i in range(side)]
        windows = (lax.slice_in_dim(x, start, end, axis=axis) for start, end in bounds)
        x = jnp.concatenate([window.max(axis, keepdims=True) for window in windows], axis)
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

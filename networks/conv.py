"""Convolution and pooling, in the form that is fastest on each platform.

XLA's CPU backend is over ten times slower at a convolution's own gradient inside a loop, and slow
where a layer has few outputs. On a CPU, strides are therefore folded into the channels, and what
is left becomes matrix products. The parameters are the same everywhere.
"""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax

from networks import winograd
from networks.dense import product
from networks.fusion import materialized

SQUARINGS = 7
FEW_CHANNELS = 8  # An input with no more than this is a frame, which lies channels first.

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
        form = cpu_conv if jax.default_backend() == "cpu" and not _plain.value else plain_conv
        kernel = spectrally_normalized(self.kernel[...]) if self.spectral_norm else self.kernel[...]
        return form(x, kernel, self.stride, self.padding) + self.bias[...]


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


def plain_conv(x: Array, kernel: Array, stride: int = 1, padding: int = 0) -> Array:
    layout, around = ("NHWC", "HWIO", "NHWC"), [(padding, padding)] * 2
    return lax.conv_general_dilated(x, kernel, (stride, stride), around, dimension_numbers=layout)


def cpu_conv(x: Array, kernel: Array, stride: int, padding: int = 0) -> Array:
    """`plain_conv`. Zeros fill the kernel up to a multiple of the stride."""
    if stride == 1:
        return _unit_stride_conv(x, kernel, padding)
    spare = -len(kernel) % stride
    kernel = jnp.pad(kernel, ((0, spare), (0, spare), (0, 0), (0, 0)))
    kernel = jnp.moveaxis(_space_to_depth(jnp.moveaxis(kernel, -1, 0), stride), 0, -1)
    return _unit_stride_conv(_space_to_depth(_pad(x, padding, padding + spare), stride), kernel, 0)


def max_pool(x: Array) -> Array:
    """The maximum over 3x3 windows at stride 2, with one pixel of padding.

    Written with slices, as the gradient of `lax.reduce_window` is a serial loop on a CPU.
    """
    for axis in (1, 2):
        size = x.shape[axis]
        x = _padded_along(x, axis, 0, size % 2)
        pairs = x.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :])
        middle, after = jnp.unstack(pairs, axis=axis + 1)
        x = _larger(_larger(_padded_along(after, axis, 1, -1), middle), after)
        x = materialized(x)
    return x


def _padded_along(x: Array, axis: int, before: int, after: int) -> Array:
    widths = [(before, after, 0) if other == axis else (0, 0, 0) for other in range(x.ndim)]
    return lax.pad(x, x.dtype.type(-np.inf), widths)


def _larger(a: Array, b: Array) -> Array:
    """The gradient goes to the first of equals, where `jnp.maximum` would divide it."""
    return jnp.where(a >= b, a, b)


def adaptive_max_pool(x: Array, side: int) -> Array:
    """The maximum over each of `side` x `side` windows, which overlap where they must."""
    for axis in (1, 2):
        size = x.shape[axis]
        bounds = [(i * size // side, -(-(i + 1) * size // side)) for i in range(side)]
        windows = (lax.slice_in_dim(x, start, end, axis=axis) for start, end in bounds)
        x = jnp.concatenate([window.max(axis, keepdims=True) for window in windows], axis)
    return x


def _pad(x: Array, before: int, after: int) -> Array:
    return lax.pad(x, x.dtype.type(0), [(0, 0, 0), *[(before, after, 0)] * 2, (0, 0, 0)])


def _space_to_depth(x: Array, block: int) -> Array:
    """The new channels are in the order that reads memory in the longest runs."""
    batch, height, width, channels = x.shape
    rows, columns = height // block, width // block
    x = x[:, : rows * block, : columns * block]
    if channels <= FEW_CHANNELS:
        x = x.transpose(0, 3, 1, 2).reshape(batch, channels, rows, block, columns, block)
        return materialized(x.transpose(0, 2, 4, 1, 3, 5)).reshape(batch, rows, columns, -1)
    x = x.reshape(batch, rows, block, columns, block, channels).transpose(0, 1, 3, 2, 4, 5)
    return materialized(x).reshape(batch, rows, columns, -1)


def _patches(x: Array, size: int) -> Array:
    rows, columns = x.shape[1] - size + 1, x.shape[2] - size + 1
    taps = [x[:, i : i + rows, j : j + columns] for i, j in np.ndindex(size, size)]
    return jnp.concatenate(taps, axis=-1)


def _unit_stride_conv(x: Array, kernel: Array, padding: int) -> Array:
    size, _, inputs, outputs = kernel.shape
    if not x.size or min(x.shape[1:3]) + 2 * padding < size:  # The result is empty.
        return plain_conv(x, kernel, 1, padding)
    dtype = jnp.result_type(x, kernel)
    if size in winograd.SIZES and inputs > FEW_CHANNELS and padding >= 0 and dtype.itemsize <= 4:
        y = winograd.conv(x.astype(jnp.float32), kernel.astype(jnp.float32), padding)
        return y.astype(dtype)  # In bfloat16 its sums would lose too much.
    patches, matrix = _patches(_pad(x, padding, padding), size), kernel.reshape(-1, outputs)
    return product(patches.reshape(-1, len(matrix)), matrix).reshape(*patches.shape[:3], outputs)

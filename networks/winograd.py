"""Winograd's convolution (Lavin and Gray, 2016), which takes under half the multiplications.

A small convolution is a product of polynomials, which is fixed by its values at a few points. So
each tile of the input and the kernel are evaluated there, multiplied point by point, and turned
back. Each of these steps is one matrix product, and in float32 the result is right to about 1e-5
of its deviation.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from networks.fusion import materialized

POINTS = (0, 1, -1, 2, -0.5)  # And infinity. More points would magnify rounding.
SIZES = range(2, len(POINTS) + 1)  # Of the kernels that it serves.
LARGEST_TILE = 4  # The side of a tile of the output.
NOWHERE = -1  # The number of a pixel outside the image, which is zero.


class Plan(NamedTuple):
    from_input: np.ndarray  # [points, pixels of an input tile]
    from_kernel: np.ndarray  # [points, taps]
    to_output: np.ndarray  # [pixels of an output tile, points]
    input_pixels: np.ndarray  # [pixels of a tile x tiles]: their numbers in the image.
    output_pixels: np.ndarray
    output_sides: tuple[int, ...]


@functools.cache
def _plan(sides: tuple[int, ...], size: int, padding: int) -> Plan:
    output_sides = tuple(side + 2 * padding - size + 1 for side in sides)

    def products(tile: int) -> int:
        return math.prod(-(-side // tile) * (tile + size - 1) for side in output_sides)

    tile = min(range(1, min(LARGEST_TILE, len(POINTS) + 2 - size) + 1), key=products)
    span = tile + size - 1

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[: span - 1], terms, increasing=True), np.eye(terms)[-1]])

    def pixels(image: tuple[int, ...], span: int, padding: int) -> np.ndarray:
        numbers = np.arange(math.prod(image)).reshape(image)
        numbers = np.pad(numbers, (padding, padding + span), constant_values=NOWHERE)
        rows, columns = (np.arange(span)[:, None] + np.arange(0, n, tile) for n in output_sides)
        return numbers[rows[:, None, :, None], columns[None, :, None, :]].ravel()

    along_one_axis = np.linalg.inv(evaluation(span)).T, evaluation(size), evaluation(tile).T
    from_input, from_kernel, to_output = (np.kron(x, x).astype("float32") for x in along_one_axis)
    inputs, outputs = pixels(sides, span, padding), pixels(output_sides, tile, 0)
    return Plan(from_input, from_kernel, to_output, inputs, outputs, output_sides)


def _times(matrix: np.ndarray, x: Array) -> Array:
    return (matrix @ x.reshape(len(x), -1)).reshape(len(matrix), *x.shape[1:])


def _picked(pixels: Array, numbers: np.ndarray) -> Array:
    """`pixels[numbers]`, of [pixels, batch, channels]."""
    picked = jnp.take(pixels, numbers, axis=0, mode="clip")
    return picked if (inside := numbers != NOWHERE).all() else picked * inside[:, None, None]


def _into_tiles(image: Array, numbers: np.ndarray, matrix: np.ndarray) -> Array:
    """[batch, height, width, channels] to [points, tiles x batch, channels]."""
    tiles = materialized(_picked(lax.collapse(image, 1, 3).swapaxes(0, 1), numbers))
    return _times(matrix, tiles.reshape(matrix.shape[1], -1, image.shape[-1]))


def _out_of_tiles(x: Array, numbers: np.ndarray, matrix: np.ndarray, shape: tuple) -> Array:
    """The transpose of `_into_tiles`. Each pixel gathers its tiles, as a scatter would be slow."""
    tiles = _times(matrix, x).reshape(len(numbers), shape[0], shape[-1])
    layers, left = [], numbers.copy()
    while (left != NOWHERE).any():
        found, places = np.unique(left, return_index=True)
        sources = np.full(shape[1] * shape[2], NOWHERE)
        sources[found[found != NOWHERE]] = places[found != NOWHERE]
        layers.append(_picked(tiles, sources))
        left[places] = NOWHERE
    return materialized(sum(layers[1:], layers[0]).swapaxes(0, 1)).reshape(shape)


def _blank(x: Array, size: int, padding: int) -> Array:
    """The windows that hold only zeros. Rounding would put them on either side of a ReLU's kink."""
    largest = jnp.pad(abs(x).max(-1), [(0, 0), *[(padding, padding)] * 2])
    rows, columns = (side - size + 1 for side in largest.shape[1:])
    taps = (largest[:, i : i + rows, j : j + columns] for i, j in np.ndindex(size, size))
    return materialized(sum(taps) == 0)[..., None]


def _forward(x: Array, kernel: Array, padding: int) -> tuple[Array, tuple[Array, ...]]:
    size, _, inputs, outputs = kernel.shape
    plan = _plan(x.shape[1:3], size, padding)
    weights = _times(plan.from_kernel, kernel.reshape(-1, inputs, outputs))
    tiles = _into_tiles(x, plan.input_pixels, plan.from_input)
    shape = len(x), *plan.output_sides, outputs
    y = _out_of_tiles(tiles @ weights, plan.output_pixels, plan.to_output, shape)
    rounding = lax.stop_gradient(jnp.where(_blank(x, size, padding), y, 0))
    return y - rounding, (x, kernel, tiles, weights)


def _backward(padding: int, saved: tuple[Array, ...], dy: Array) -> tuple[Array, Array]:
    x, kernel, tiles, weights = saved
    plan = _plan(x.shape[1:3], len(kernel), padding)
    dy = _into_tiles(dy, plan.output_pixels, plan.to_output.T)
    dx = _out_of_tiles(dy @ weights.mT, plan.input_pixels, plan.from_input.T, x.shape)
    # A product is only fast if its left factor lies untransposed, and dy is the smaller to turn.
    dweights = lax.optimization_barrier(materialized(dy.mT) @ tiles)
    return dx, _times(plan.from_kernel.T, dweights).mT.reshape(kernel.shape)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def conv(x: Array, kernel: Array, padding: int) -> Array:
    """A convolution of `[batch, height, width, channels]` at stride 1."""
    return _forward(x, kernel, padding)[0]


conv.defvjp(_forward, _backward)

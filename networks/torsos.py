"""Torsos turn an observation, a tuple of images, teams and vectors, into one feature vector."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from networks.conv import Conv, max_pool

TorsoName = Literal["nature", "impala", "efficient", "teams", "mlp"]
ActivationName = Literal["relu", "tanh", "elu"]
Activation = Callable[[Array], Array]

ACTIVATIONS: dict[str, Activation] = {"relu": jax.nn.relu, "tanh": jnp.tanh, "elu": jax.nn.elu}
HIDDEN = {"nature": (512,), "impala": (256,), "efficient": (256,), "teams": (256,), "mlp": (64, 64)}
STRIDED = {  # Channels, kernel size and stride of each layer.
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),  # Mnih et al., 2015
    "efficient": ((32, 5, 5), (64, 5, 5)),  # van Hasselt et al., 2019
}
IMPALA_CHANNELS = (16, 32, 32)  # Espeholt et al., 2018
PLAYER_CHANNELS = 32
ORTHOGONAL = nnx.initializers.orthogonal(math.sqrt(2))
FAN_IN = nnx.initializers.variance_scaling(1 / 3, "fan_in", "uniform")  # U(±1/sqrt(inputs))


def widen(size: int, width: float) -> int:
    return max(1, round(size * width))


class StridedCNN(nnx.Module):
    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        width: float,
        init: nnx.Initializer,
        rngs: nnx.Rngs,
    ) -> None:
        self.smallest = 1  # The side of the smallest image that leaves one output pixel.
        for _, size, stride in reversed(STRIDED[name]):
            self.smallest = (self.smallest - 1) * stride + size
        channels, sides = shape[0], [max(side, self.smallest) for side in shape[1:]]
        self.layers = nnx.List[Conv]()
        for outputs, size, stride in STRIDED[name]:
            inputs, channels = channels, widen(outputs, width)
            self.layers.append(Conv(inputs, channels, size, stride, init=init, rngs=rngs))
            sides = [(side - size) // stride + 1 for side in sides]
        self.features = channels * math.prod(sides)

    def __call__(self, x: Array, activation: Activation) -> Array:
        missing = [(0, max(0, self.smallest - side)) for side in x.shape[1:3]]
        x = jnp.pad(x, [(0, 0), *missing, (0, 0)])
        for layer in self.layers:
            x = activation(layer(x))
        return x


class ImpalaCNN(nnx.Module):
    """Three stages of a convolution, a pooling and two residual blocks.

    Orthogonal weights would blow its features up, block by block, so it always starts small.
    """

    def __init__(self, shape: tuple[int, ...], width: float, rngs: nnx.Rngs) -> None:
        channels, *sides = shape
        self.stages = nnx.List[nnx.List[Conv]]()
        for outputs in IMPALA_CHANNELS:
            inputs, channels = channels, widen(outputs, width)
            sizes = (inputs, *[channels] * 4)
            convs = [Conv(size, channels, 3, padding=1, init=FAN_IN, rngs=rngs) for size in sizes]
            self.stages.append(nnx.List(convs))
            sides = [(side + 1) // 2 for side in sides]
        self.features = channels * math.prod(sides)

    def __call__(self, x: Array, activation: Activation) -> Array:
        for entry, *convs in self.stages:
            x = max_pool(entry(x))
            for inner, outer in zip(convs[::2], convs[1::2], strict=True):
                x = x + outer(activation(inner(activation(x))))
        return activation(x)


class TeamCNN(nnx.Module):
    """Two convolutions of kernel 1 over a team's players, and a pooling that ignores order."""

    def __init__(
        self, shape: tuple[int, ...], width: float, init: nnx.Initializer, rngs: nnx.Rngs
    ) -> None:
        channels = widen(PLAYER_CHANNELS, width)
        layers = [
            nnx.Linear(n, channels, kernel_init=init, rngs=rngs) for n in (shape[1], channels)
        ]
        self.layers, self.features = nnx.List(layers), 2 * channels

    def __call__(self, x: Array, activation: Activation) -> Array:
        for layer in self.layers:
            x = activation(layer(x))
        return jnp.concatenate([x.max(1), x.mean(1)], axis=1)


class Torso(nnx.Module):
    """A CNN for each image or team, unless `name` is "mlp", then dense layers over all parts."""

    def __init__(
        self,
        shapes: Sequence[tuple[int, ...]],
        name: TorsoName,
        width: float,
        hidden: Sequence[int],
        activation: ActivationName,
        init: nnx.Initializer = ORTHOGONAL,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.activation = activation
        self.cnns = nnx.List[StridedCNN | ImpalaCNN | TeamCNN]()
        self.features = 0
        for shape in shapes:  # Vectors come last.
            if len(shape) == 1 or name == "mlp":
                self.features += math.prod(shape)
                continue
            if name == "teams":
                self.cnns.append(TeamCNN(shape, width, init, rngs))
            elif name == "impala":
                self.cnns.append(ImpalaCNN(shape, width, rngs))
            else:
                self.cnns.append(StridedCNN(name, shape, width, init, rngs))
            self.features += self.cnns[-1].features
        self.layers = nnx.List[nnx.Linear]()
        for size in hidden:
            inputs, self.features = self.features, widen(size, width)
            self.layers.append(nnx.Linear(inputs, self.features, kernel_init=init, rngs=rngs))

    def __call__(self, observation: Sequence[Array]) -> Array:
        activation, parts = ACTIVATIONS[self.activation], list(observation)
        for i, cnn in enumerate(self.cnns):
            part = parts[i]
            parts[i] = cnn(part.transpose(0, 2, 3, 1) if part.ndim == 4 else part, activation)
        x = jnp.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)
        for layer in self.layers:
            x = activation(layer(x))
        return x

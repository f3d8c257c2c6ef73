"""Torsos turn an observation, a tuple of images, teams and vectors, into one feature vector."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from pydantic import PlainValidator

from networks.conv import Conv, adaptive_max_pool, max_pool
from networks.dense import dense

ActivationName = Literal["relu", "tanh", "elu"]
LayerNorms = bool | Literal["dense"]
Activation = Callable[[Array], Array]

ACTIVATIONS: dict[str, Activation] = {"relu": jax.nn.relu, "tanh": jnp.tanh, "elu": jax.nn.elu}
HIDDEN = {
    **{"nature": (512,), "impala": (256,), "efficient": (256,), "grid": (128,)},
    **{"patches": (128, 128), "teams": (256,), "mlp": (64, 64)},
}
HIDDEN_OF_OWN = (512,)  # Offered to a user's torso, and the size of the streams of a Q-network.
STRIDED = {  # Channels, kernel size and stride of each layer.
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),  # Mnih et al., 2015
    "efficient": ((32, 5, 5), (64, 5, 5)),  # van Hasselt et al., 2019
    "patches": ((32, 5, 5), (32, 2, 2), (32, 3, 1)),  # Cheap: only the last kernels overlap.
    "grid": ((16, 3, 1),),  # Young and Tian, 2019, for MinAtar's boards of 10 x 10.
}
IMPALA_CHANNELS = (16, 32, 32)  # Espeholt et al., 2018
PLAYER_CHANNELS = 32
ORTHOGONAL = nnx.initializers.orthogonal(math.sqrt(2))
FAN_IN = nnx.initializers.variance_scaling(1 / 3, "fan_in", "uniform")  # U(±1/sqrt(inputs))


def _torso_name(value: Any) -> Any:
    if isinstance(value, str) and (":" in value or value.lower() in HIDDEN):
        return value if ":" in value else value.lower()
    if isinstance(value, type) and issubclass(value, nnx.Module):
        return value
    raise ValueError(f"use {', '.join(HIDDEN)}, or an nnx.Module of your own as my_module:MyTorso")


TorsoName = Annotated[Any, PlainValidator(_torso_name)]


def widen(size: int, width: float) -> int:
    return max(1, round(size * width))


class Norms(nnx.Module):
    """A LayerNorm over the channels or units of each layer. Without sizes it does nothing."""

    def __init__(self, sizes: Sequence[int], rngs: nnx.Rngs) -> None:
        self.layers = nnx.List([nnx.LayerNorm(size, rngs=rngs) for size in sizes])

    def __call__(self, layer: int, x: Array) -> Array:
        return self.layers[layer](x) if self.layers else x


class StridedCNN(nnx.Module):
    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        width: float,
        init: nnx.Initializer,
        rngs: nnx.Rngs,
        layer_norm: bool = False,
        spectral_norm: bool = False,
    ) -> None:
        self.smallest = 1  # The side of the smallest image that leaves one output pixel.
        for _, size, stride in reversed(STRIDED[name]):
            self.smallest = (self.smallest - 1) * stride + size
        channels, sides = shape[0], [max(side, self.smallest) for side in shape[1:]]
        self.layers = nnx.List[Conv]()
        for outputs, size, stride in STRIDED[name]:
            inputs, channels = channels, widen(outputs, width)
            normed = spectral_norm and bool(self.layers)
            layer = Conv(inputs, channels, size, stride, init=init, rngs=rngs, spectral_norm=normed)
            self.layers.append(layer)
            sides = [(side - size) // stride + 1 for side in sides]
        self.norms = Norms([layer.bias.size for layer in self.layers if layer_norm], rngs)
        self.channels, self.features = channels, channels * math.prod(sides)

    def __call__(self, x: Array, activation: Activation) -> Array:
        missing = [(0, max(0, self.smallest - side)) for side in x.shape[1:3]]
        x = jnp.pad(x, [(0, 0), *missing, (0, 0)])
        for i, layer in enumerate(self.layers):
            x = activation(self.norms(i, layer(x)))
        return x


class ImpalaCNN(nnx.Module):
    """Three stages of a convolution, a pooling and two residual blocks.

    Orthogonal weights would blow its features up, block by block, so it always starts small.
    """

    cpu_piece = 8  # Its feature maps are large, so few images fit in a cache.

    def __init__(
        self, shape: tuple[int, ...], width: float, rngs: nnx.Rngs, spectral_norm: bool = False
    ) -> None:
        channels, *sides = shape
        self.stages = nnx.List[nnx.List[Conv]]()
        for outputs in IMPALA_CHANNELS:
            inputs, channels = channels, widen(outputs, width)
            make = functools.partial(
                Conv, outputs=channels, size=3, padding=1, init=FAN_IN, rngs=rngs
            )
            convs = [make(inputs), *(make(channels, spectral_norm=spectral_norm) for _ in range(4))]
            self.stages.append(nnx.List(convs))
            sides = [(side + 1) // 2 for side in sides]
        self.channels, self.features = channels, channels * math.prod(sides)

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
        layers = [dense(n, channels, kernel_init=init, rngs=rngs) for n in (shape[1], channels)]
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
        name: str,
        width: float,
        hidden: Sequence[int],
        activation: ActivationName,
        init: nnx.Initializer = ORTHOGONAL,
        *,
        layer_norm: LayerNorms = False,
        spectral_norm: bool = False,
        pool_to: int | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        self.activation, self.pool_to = activation, None if name == "teams" else pool_to
        self.cnns = nnx.List[StridedCNN | ImpalaCNN | TeamCNN]()
        self.features = 0
        for shape in shapes:  # Vectors come last.
            if len(shape) == 1 or name == "mlp":
                self.features += math.prod(shape)
                continue
            cnn: Any
            if name == "teams":
                cnn = TeamCNN(shape, width, init, rngs)
            elif name == "impala":
                cnn = ImpalaCNN(shape, width, rngs, spectral_norm)
            else:
                cnn = StridedCNN(name, shape, width, init, rngs, layer_norm is True, spectral_norm)
            self.cnns.append(cnn)
            self.features += cnn.channels * self.pool_to**2 if self.pool_to else cnn.features
        self.layers = nnx.List[nnx.Linear]()
        for size in hidden:
            inputs, self.features = self.features, widen(size, width)
            self.layers.append(dense(inputs, self.features, kernel_init=init, rngs=rngs))
        self.norms = Norms([layer.out_features for layer in self.layers if layer_norm], rngs)

    def __call__(self, observation: Sequence[Array]) -> Array:
        activation, parts = ACTIVATIONS[self.activation], list(observation)
        for i, cnn in enumerate(self.cnns):
            part = parts[i]
            parts[i] = cnn(part.transpose(0, 2, 3, 1) if part.ndim == 4 else part, activation)
            if self.pool_to:
                parts[i] = adaptive_max_pool(parts[i], self.pool_to)
        x = jnp.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)
        for i, layer in enumerate(self.layers):
            x = activation(self.norms(i, layer(x)))
        return x

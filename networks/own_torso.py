"""Fits a user's module, named by `network=`, into the place of a `Torso`."""

import inspect
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from networks.torsos import Torso


class TorsoError(Exception):
    """The user's class breaks the contract of a torso."""


class OwnTorso(nnx.Module):
    """The class is given those of `offered` that its `__init__` names.

    It only ever sees the observation. `extra_inputs`, such as a critic's action, join its features
    in dense layers after it.
    """

    def __init__(self, kind: type, offered: dict[str, Any], extra_inputs: int) -> None:
        wanted = dict(list(inspect.signature(kind.__init__).parameters.items())[1:])  # type: ignore[misc]
        for name, parameter in wanted.items():
            starred = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            if parameter.default is parameter.empty and not starred and name not in offered:
                raise TorsoError(
                    f"{kind.__name__} asks for `{name}`. Give it a default, or take any of: "
                    f"{', '.join(offered)}."
                )
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values()):
            wanted |= inspect.signature(Torso.__init__).parameters
        self.inner = kind(**{name: value for name, value in offered.items() if name in wanted})
        self.activation = offered["activation"]

        batch = tuple(jax.ShapeDtypeStruct((7, *shape), jnp.float32) for shape in offered["shapes"])
        shape = getattr(jax.eval_shape(lambda x: nnx.clone(self.inner)(x), batch), "shape", None)
        if shape is None or len(shape) != 2 or shape[0] != 7:
            raise TorsoError(
                f"{kind.__name__} turns a batch of {[x.shape for x in batch]} into {shape}. "
                "It must return one array of the shape (7, features)."
            )
        joined = [(shape[1],), (extra_inputs,)], "mlp", offered["width"], offered["hidden"]
        rest = {key: offered[key] for key in ("activation", "init", "layer_norm", "rngs")}
        self.after = Torso(*joined, **rest) if extra_inputs else None
        self.features = self.after.features if self.after else shape[1]

    def __call__(self, observation: Sequence[Array]) -> Array:
        if self.after is None:
            return self.inner(tuple(observation))
        return self.after((self.inner(tuple(observation[:-1])), observation[-1]))

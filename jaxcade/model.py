"""A network as a plain pytree, together with the scaling of its inputs."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import nnx

from envs import Part, Spec
from jaxcade.config import RunConfig
from jaxcade.normalize import Moments, add_samples, no_moments, normalize_part
from jaxcade.rollout import Observation, Recalled, Rollout
from networks.torsos import ORTHOGONAL, Torso


@functools.cache
class _Structure:
    """One object for equal graphs, so that a compiled call compares identities and not graphs."""

    def __init__(self, graph: nnx.GraphDef) -> None:
        self.graph = graph


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model:
    """`model(observation, ...)` scales the observation and calls the network on it."""

    params: Any
    moments: tuple[Moments, ...] | None  # Of each part of a frame, if observations are normalised.
    structure: Any = field(metadata={"static": True})
    stack: int = field(metadata={"static": True})  # The frames in one observation.
    dtype: str = field(default="float32", metadata={"static": True})  # To compute in.
    frame: tuple[Part, ...] = field(default=(), metadata={"static": True})  # That it was made for.
    memory_shape: tuple[int, ...] | None = field(default=None, metadata={"static": True})

    def __call__(self, observation: Observation, *args: Any, **kwargs: Any) -> Any:
        if isinstance(observation, Recalled):
            observation, kwargs["past"] = observation
        inputs = self.params, self._scaled(observation)
        params, observation = jax.tree.map(lambda x: x.astype(self.dtype), inputs)
        return nnx.merge(self.structure.graph, params)(observation, *args, **kwargs)

    def with_params(self, params: Any) -> Self:
        return dataclasses.replace(self, params=params)

    def after_seeing(self, rollout: Rollout) -> Self:
        """With the rollout's frames in its observation statistics."""
        if self.moments is None:
            return self
        pairs = zip(self.moments, rollout.frames, strict=True)
        steps, valid = len(rollout.valid), rollout.valid
        moments = tuple(add_samples(old, frames[:steps], valid) for old, frames in pairs)
        return dataclasses.replace(self, moments=moments)

    def _scaled(self, observation: Observation) -> Observation:
        if self.moments is not None:
            return tuple(map(normalize_part, self.moments, observation))
        return tuple(part.astype(jnp.float32) * (1 / _range(part.dtype)) for part in observation)


def make_model(config: RunConfig, spec: Spec, network: nnx.Module) -> Model:
    graph, state = nnx.split(network)
    moments = tuple(no_moments(part.shape, _range(part.dtype)) for part in spec.frame)
    return Model(
        params=nnx.to_pure_dict(state),
        moments=moments if config.normalize_observations else None,
        structure=_Structure(graph),
        stack=spec.stack,
        dtype=config.dtype,
        frame=spec.frame,
        memory_shape=getattr(network, "memory_shape", None),
    )


def make_torso(
    config: RunConfig,
    spec: Spec,
    rngs: nnx.Rngs,
    hidden: Sequence[int] | None = None,
    init: nnx.Initializer = ORTHOGONAL,
    extra_inputs: int = 0,
) -> Torso:
    """With `extra_inputs`, the torso takes one more vector of that size after the observation."""
    hidden = config.hidden_sizes if hidden is None else hidden
    shapes = (*spec.observation_shapes, (extra_inputs,))
    return Torso(shapes, config.network, config.width, hidden, config.activation, init, rngs=rngs)


def _range(dtype: Any) -> float:
    return 255.0 if jnp.dtype(dtype) == jnp.uint8 else 1.0

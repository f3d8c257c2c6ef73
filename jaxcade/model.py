"""A network as a plain pytree, together with the scaling of its inputs."""

import dataclasses
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jaxcade import RunError
from envs import Part, Spec, user_modules
from envs.spaces import SMALLEST_IMAGE
from jaxcade.config import RunConfig, home_of
from jaxcade.distributed.machine import free_memory, in_bytes
from jaxcade.normalize import Moments, add_samples, no_moments, normalize_part, with_differences
from jaxcade.rollout import Observation, Recalled, Rollout
from networks import dataflow
from networks.distributions import ILLEGAL, legal_actions
from networks.lstm import Past
from networks.own_torso import OwnTorso, TorsoError
from networks.structure import split
from networks.torsos import HIDDEN, ORTHOGONAL, Torso

TORSO_SETTINGS = "width", "activation", "layer_norm", "spectral_norm", "pool_to"
COPIES_IN_TRAINING = 4  # Of each weight: itself, its gradient, and Adam's two moments.


@dataclass(eq=False)
class TrainingPass:
    """What the calls of one loss leave behind."""

    params: Any  # With the statistics that those calls have moved.
    calls: int = 0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model:
    """`model(observation, ...)` scales the observation and calls the network on it.

    The network is in inference mode, except in the model that `gradient` hands to a loss.
    """

    params: Any
    moments: tuple[Moments, ...] | None  # Of each part of a frame, if observations are normalised.
    structure: Any = field(metadata={"static": True})
    stack: int = field(metadata={"static": True})  # The frames in one observation.
    dtype: str = field(default="float32", metadata={"static": True})  # To compute in.
    frame: tuple[Part, ...] = field(default=(), metadata={"static": True})  # That it was made for.
    memory_shape: tuple[int, ...] | None = field(default=None, metadata={"static": True})
    key: Array | None = None  # For Dropout. Each gradient step renews it.
    training: TrainingPass | None = field(default=None, metadata={"static": True})
    factors: tuple[int, ...] = field(default=(), metadata={"static": True})  # Of the env's actions.
    differences: bool = field(default=False, metadata={"static": True})  # `frame_differences`.

    def __call__(self, observation: Any, *args: Any, **kwargs: Any) -> Any:
        """`observation` is a tuple of batches, one for each part. One array may come bare, and
        one observation without the batch's axis, which the result then lacks too."""
        if isinstance(observation, Recalled):
            observation, kwargs["past"] = observation
        parts, single = self._batched(observation)
        parts = self._scaled(parts)
        if self.differences:
            parts = tuple(with_differences(part, self.stack) for part in parts)
        parts = tuple(part.astype(self.dtype) for part in parts)
        params, key, seen = self.params, self.key, self.training
        if seen:
            seen.calls += 1
            params = self.structure.choose(params, statistics=seen.params)
            key = None if key is None else jax.random.fold_in(key, seen.calls)
        network = self.structure.merge(params, key, self.dtype, learning=bool(seen))
        result = network(parts, *args, **kwargs)
        if seen:
            seen.params = self.structure.with_statistics_of(network, seen.params)
        return jax.tree.map(lambda x: x[0], result) if single else result

    def legal_only(self, observation: Observation, values: Array) -> Array:
        """`values` [batch, actions], with `ILLEGAL` for those that the env's mask forbids."""
        if not self.frame or self.frame[-1].dtype != "bool":
            return values
        return jnp.where(
            legal_actions(observation[-1], values.shape[1], self.factors), values, ILLEGAL
        )

    def with_params(self, params: Any) -> Self:
        """Such as a target network. It is in inference mode, even inside a loss."""
        return dataclasses.replace(self, params=params, training=None)

    def in_training(self, params: Any) -> Self:
        structure = self.structure
        alike = structure.learning == structure.acting and not structure.statistics
        seen = None if alike and self.key is None else TrainingPass(params)
        return dataclasses.replace(self, params=params, training=seen)

    def after_seeing(self, rollout: Rollout) -> Self:
        """With the rollout's frames in its observation statistics."""
        if self.moments is None:
            return self
        pairs = zip(self.moments, rollout.frames, strict=True)
        steps, valid = len(rollout.valid), rollout.valid
        moments = tuple(add_samples(old, frames[:steps], valid) for old, frames in pairs)
        return dataclasses.replace(self, moments=moments)

    @property
    def observation_shapes(self) -> list[tuple[int, ...]]:
        return [(self.stack * part.shape[0], *part.shape[1:]) for part in self.frame]

    def _batched(self, observation: Any) -> tuple[Observation, bool]:
        if isinstance(observation, dict):
            raise RunError(
                "A policy takes a tuple of arrays. `run.predict` takes an env's own dict."
            )
        listed = isinstance(observation, list) and hasattr(observation[0], "shape")
        parts = tuple(observation) if isinstance(observation, tuple) or listed else (observation,)
        parts = tuple(x if hasattr(x, "shape") else np.asarray(x, np.float32) for x in parts)
        given, expected = [x.shape for x in parts], self.observation_shapes
        if given == expected:
            return tuple(x[None] for x in parts), True
        if expected and [shape[1:] for shape in given] != expected:
            raise RunError(
                f"The policy takes observations of the shapes {expected}, alone or in a batch, and "
                f"got {given}. `run.act` takes an env's own observation."
            )
        return parts, False

    def _scaled(self, observation: Observation) -> Observation:
        if self.moments is not None:
            return tuple(map(normalize_part, self.moments, observation))
        return tuple(part.astype(jnp.float32) * (1 / _range(part.dtype)) for part in observation)


def make_model(config: RunConfig, spec: Spec, network: nnx.Module) -> Model:
    structure, params, key = split(network)
    weights = sum(x.size for x in jax.tree.leaves(params))
    if (need := COPIES_IN_TRAINING * 4 * weights) > free_memory():
        raise RunError(
            f"The network has {weights:,} weights, and training them needs {in_bytes(need)}, but "
            f"{in_bytes(free_memory())} are free. Lower hidden={list(config.hidden_sizes)} or "
            f"width={config.width}, or shrink the observations of {spec.observation_shapes}."
        )
    moments = tuple(no_moments(part.shape, _range(part.dtype)) for part in spec.frame)
    model = Model(
        params=params,
        moments=moments if config.normalize_observations else None,
        structure=structure,
        stack=spec.stack,
        dtype=config.dtype,
        frame=spec.frame,
        memory_shape=getattr(network, "memory_shape", None),
        key=key,
        factors=spec.factors,
        differences=config.frame_differences,
    )
    _made[_layout(params)] = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), model)
    return model


def make_torso(
    config: RunConfig,
    spec: Spec,
    rngs: nnx.Rngs,
    hidden: Sequence[int] | None = None,
    init: nnx.Initializer = ORTHOGONAL,
    extra_inputs: int = 0,
) -> Any:
    """With `extra_inputs`, the torso takes one more vector of that size after the observation."""
    own, shapes = network_class(config), spec.observation_shapes
    settings: dict[str, Any] = {
        "name": config.network if own is None else fitting_network(spec),
        "hidden": config.hidden_sizes if hidden is None else hidden,
        **{key: getattr(config, key) for key in TORSO_SETTINGS},
    }
    if own is None:
        return Torso((*shapes, (extra_inputs,)), **settings, init=init, rngs=rngs)
    offered = {"shapes": shapes, "rngs": rngs, **settings, "init": init, "config": config}
    try:
        return OwnTorso(own, offered, extra_inputs)
    except TorsoError as error:
        raise RunError(str(error)) from None


def fitting_network(spec: Spec) -> str:
    if spec.has_image:
        return "nature" if min(spec.frame[0].shape[1:]) >= SMALLEST_IMAGE else "grid"
    return "teams" if len(spec.frame[0].shape) == 2 else "mlp"


def network_class(config: RunConfig) -> type | None:
    """The user's class that `network` is or names, or None if it names a stock torso."""
    if isinstance(config.network, type) or config.network in HIDDEN:
        return config.network if isinstance(config.network, type) else None
    name, _, attribute = config.network.rpartition(":")
    own = sys.modules[type(config).__module__]
    module = own if name == home_of(type(config)) else user_modules.load(name, "network=")
    found: Any = module
    for part in attribute.split("."):
        found = getattr(found, part, None)
    if isinstance(found, type) and issubclass(found, nnx.Module):
        return found
    if name == "__main__" or "<locals>" in attribute:
        raise RunError(
            f"The network {attribute} was defined in a notebook or a script. Define it again, and "
            f"pass the class: load_run(folder, network={attribute.rpartition('.')[2]})."
        )
    raise RunError(f"network={config.network}: {name} has no nnx.Module named {attribute}.")


# An optimiser is given nothing but params, so `hidden_weights` finds their network by their layout.
_made: dict[Any, Model] = {}


def hidden_weights(params: Any) -> set[str]:
    """The paths of the matrices whose output feeds another layer, whatever they are named."""
    leaves = jax.tree.leaves_with_path(params)
    numbers = _hidden_numbers(_made.get(_layout(params)))
    chosen = leaves if numbers is None else [leaves[number] for number in numbers]
    return {jax.tree_util.keystr(path) for path, x in chosen if x.ndim > 1}


def _hidden_numbers(model: Model | None) -> set[int] | None:
    """None for params of no network that can be called on an observation alone."""
    if model is None:
        return None

    def call(params: Any, inputs: Any) -> Any:
        model, parts, past = inputs
        return model.with_params(params)(Recalled(parts, past) if past else parts)

    if model.structure not in _hidden:
        parts = tuple(np.zeros((1, *shape), np.float32) for shape in model.observation_shapes)
        past = model.memory_shape and Past(np.zeros((1, *model.memory_shape)), np.zeros(1, bool))
        try:
            numbers = dataflow.hidden_weights(call, model.params, (model, parts, past))
        except TypeError:
            numbers = None
        _hidden[model.structure] = numbers
    return _hidden[model.structure]


_hidden: dict[Any, set[int] | None] = {}


def _layout(params: Any) -> Any:
    return jax.tree.structure(params), tuple(x.shape for x in jax.tree.leaves(params))


def _range(dtype: Any) -> float:
    return 255.0 if jnp.dtype(dtype) == jnp.uint8 else 1.0

"""The settings that every algorithm has, and the checking of any algorithm's settings."""

import copy
import dataclasses
import difflib
import functools
import hashlib
import json
import operator
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, cast

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    TypeAdapter,
    ValidationError,
)

from jaxcade import RunError, flatten
from jaxcade.distributed.stacked import Stacked
from networks.torsos import HIDDEN, HIDDEN_OF_OWN, ActivationName, LayerNorms, TorsoName


def _no_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("this takes a number")
    return value


NUMBER = BeforeValidator(_no_switch)
Count = Annotated[int, Field(ge=1, le=2 * 10**9), NUMBER]  # The device counts steps in 32 bits.
Natural = Annotated[int, Field(ge=0, le=2**32 - 1), NUMBER]
Positive = Annotated[float, Field(gt=0), NUMBER]
Weight = Annotated[float, Field(ge=0), NUMBER]
Fraction = Annotated[float, Field(ge=0, le=1), NUMBER]
Rate = Annotated[float, Field(gt=0, le=1), NUMBER]
Text = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]

SUFFIXES = {"k": 10**3, "m": 10**6, "b": 10**9}
# What other libraries call some settings.
OTHER_NAMES = {
    **{"lr": "learning_rate", "n_envs": "num_envs", "num_steps": "rollout_steps", "env_id": "env"},
    **{"ent_coef": "entropy_weight", "vf_coef": "value_weight", "batch_size": "minibatch_size"},
    **{"n_steps": "rollout_steps", "buffer_size": "replay_capacity", "discount": "gamma"},
}


def operational(default: Any = dataclasses.MISSING, **kwargs: Any) -> Any:
    """A setting that leaves learning alone: no part of a run's identity, and free to change."""
    return field(default=default, metadata={"operational": True}, **kwargs)


@dataclass(frozen=True)
class Evaluation:
    episodes: Natural = 10  # Whole games, on envs and seeds of their own; 0 turns evaluation off.
    every_steps: Natural = 250_000  # 0 evaluates at the end only.
    greedy: bool = False  # Take the best action instead of sampling one.
    video: bool = False  # Record the start of one game each time, in videos/ and in W&B.


@dataclass(frozen=True)
class Checkpoint:
    every_seconds: Weight = 120.0
    keep_every_steps: Natural = 0  # Also keep the policy at multiples of this step; 0 keeps none.


@dataclass(frozen=True)
class Log:
    every_steps: Count = 4096  # The distance between rows of metrics.
    tensorboard: bool = True


@dataclass(frozen=True)
class Wandb:
    mode: Literal["offline", "online", "disabled"] | None = None  # Null: WANDB_MODE, else offline.
    project: Text = "jaxcade"
    entity: Text | None = None


@dataclass(frozen=True)
class Distributed:
    processes: Count = 1  # That train this run together, each with its own envs.
    process_id: Natural = 0  # This one's number. Process 0 writes the folder.
    coordinator: Text | None = None  # host:port, at which process 0 listens.


@dataclass(frozen=True)
class Origin:
    """How a config was composed. A run is found again by this, after defaults have changed."""

    typed: dict[str, Any]  # What the user gave, by dotted key.
    composed: dict[str, Any]  # The learning settings that came of it.


@dataclass(frozen=True)
class RunConfig:
    """Each algorithm's `Config` adds its own settings to these."""

    __pydantic_config__ = ConfigDict(
        extra="forbid", allow_inf_nan=False, revalidate_instances="always"
    )
    recipes: ClassVar[str] = ""  # conf/<recipes>.yaml and conf/presets/<recipes>/ serve a copy too.
    # One that is not "factored" takes several choices as one, among all their combinations.
    action_spaces: ClassVar[tuple[str, ...]] = ("discrete", "masked", "continuous", "unbounded")
    needs_two_players: ClassVar[bool] = False
    # Fields of a state that describe the rows of its `history`, and begin anew whenever that does.
    beside_history: ClassVar[tuple[str, ...]] = ("priorities", "drawable", "waiting")
    extended_at: ClassVar[int] = 0  # In a run that has been extended, the step of that.

    env: Text = "SpaceInvaders"  # An EnvPool task, gymnasium:[module:]ID, jax:... or minatar:...
    env_options: dict[str, Any] = field(default_factory=dict, hash=False)  # The env's protocol.
    preset: Text | None = operational(None)  # A named set of settings.
    seed: Natural = 0
    total_steps: Count = 10_000_000  # Agent steps, summed over envs; the horizon of schedules.
    num_envs: Count = 8
    rollout_steps: Count = 128  # Steps of each env between two rounds of learning.
    env_groups: Count = 1  # Groups of envs, so that one is emulated while another is in inference.
    collectors: Natural = 0  # Ray actors that share the envs; 0 plays them in this process.
    overlap: NonNegativeInt | None = None  # Rollouts played ahead; null: 1 with collectors.
    act_ahead: bool = False  # Choose a rollout's first action before the update that precedes it.
    gamma: Fraction = 0.99  # The discount.
    reward_exponent: Rate = 1.0  # 0.5 learns from square roots, which tames rare, large rewards.
    init_from: Text | None = None  # A run folder whose last weights this run starts from.

    network: TorsoName = "nature"  # Or impala, efficient, grid, teams, mlp, or my_module:MyTorso.
    width: Positive = 1.0  # Scales the channels and units of every layer.
    hidden: tuple[Count, ...] | None = None  # The dense layers; null means the network's own.
    activation: ActivationName = "relu"
    layer_norm: LayerNorms = False  # After dense layers and strided convolutions, or "dense" alone.
    spectral_norm: bool = False  # Of IMPALA's residual layers, or of a CNN's after its first.
    pool_to: Count | None = None  # Max-pool a CNN's output to this side, before the dense layers.
    normalize_observations: bool = False  # By their running mean and deviation.
    frame_differences: bool = False  # Of a stack of images, see the newest and what changed.
    dtype: Literal["float32", "bfloat16"] = "float32"  # To compute in; parameters stay float32.

    name: Text | None = operational(None)  # A label for lists, reports and W&B.
    tags: Texts = operational(())  # More labels, as in tags=[paper,ablation].
    stop_step: Count | None = operational(None)  # Stop here, resumably.
    stop_return: float | None = operational(None)  # Stop once 20 games or an evaluation reach it.
    runs_root: Text = operational("runs")
    run_dir: Text | None = operational(None)  # Null derives the folder from the settings.
    resume: Literal["auto", "continue", "fresh"] | None = operational(None)  # See docs/runs.md.
    deterministic: bool = operational(False)  # Ask a GPU for repeatable results, at some speed.
    xla_rollout: bool | None = operational(None)  # Compile whole rollouts; null: if cheap, on CPU.
    jobs_at_once: Count | None = operational(None)  # In a sweep on a JAX env; null: as is fastest.
    devices: Count = operational(1)  # Of each process, that share every gradient.
    ray_address: Text | None = operational(None)  # HOST:PORT of a cluster; null starts a local one.
    distributed: Distributed = operational(default_factory=Distributed)
    eval: Evaluation = operational(default_factory=Evaluation)
    checkpoint: Checkpoint = operational(default_factory=Checkpoint)
    log: Log = operational(default_factory=Log)
    wandb: Wandb = operational(default_factory=Wandb)
    # An `Origin`, or jobs. No setting.
    composed_from: Any = operational(None, repr=False, compare=False)

    def check(self) -> None:
        """Raises `RunError` if settings contradict each other."""
        cluster = self.distributed
        if self.collectors and self.env_groups * cluster.processes > 1:
            raise RunError("Collectors divide the envs. Set env_groups=1, and use one process.")
        if self.needs_two_players and self.stop_return is not None and not self.eval.episodes:
            raise RunError(
                "In a league only an evaluation can reach stop_return. Set eval.episodes."
            )
        if self.ray_address and not self.collectors:
            raise RunError("ray_address is for collectors. Add collectors=N.")
        if self.num_envs % self.groups:
            raise RunError(
                f"num_envs={self.num_envs} does not divide into {self.groups} groups (collectors, "
                f"or env_groups for each process). Make it a multiple of {self.groups}."
            )
        if cluster.process_id >= cluster.processes or (
            cluster.processes > 1 and not cluster.coordinator
        ):
            raise RunError(
                "Give each process distributed.coordinator=HOST:PORT, and a "
                f"distributed.process_id below distributed.processes={cluster.processes}."
            )

    @property
    def rollout_size(self) -> int:
        return self.num_envs * self.rollout_steps

    @property
    def groups(self) -> int:
        """Equal shares of the envs, each played by a collector of its own."""
        return self.collectors or self.env_groups * self.distributed.processes

    @property
    def lag(self) -> int:
        """The most updates that can pass between a policy and learning from its rollout."""
        return int(self.collectors > 0) if self.overlap is None else self.overlap

    @property
    def hidden_sizes(self) -> tuple[int, ...]:
        return HIDDEN.get(self.network, HIDDEN_OF_OWN) if self.hidden is None else self.hidden

    @functools.cached_property
    def for_compiler(self) -> Self:
        """Without what differs between the seeds of an experiment, so that they share code."""
        blank: dict[str, Any] = dict.fromkeys([*operational_keys(self), "seed", *self.swept])
        return dataclasses.replace(self, **blank)

    @functools.cached_property
    def swept(self) -> dict[str, Stacked]:
        """In a config that stands for several jobs, the settings that differ, but for the seed."""
        return {k: x for k, x in vars(self).items() if isinstance(x, Stacked) and k != "seed"}


def operational_keys(config: RunConfig) -> list[str]:
    return [item.name for item in dataclasses.fields(config) if item.metadata.get("operational")]


def to_dict(config: RunConfig) -> dict[str, Any]:
    """Plain dicts and lists, as a YAML or JSON file gives them back."""

    def name(kind: type) -> str:
        at_home = kind.__module__ == type(config).__module__
        return f"{home_of(kind) if at_home else kind.__module__}:{kind.__qualname__}"

    settings = dataclasses.asdict(dataclasses.replace(config, composed_from=None))
    del settings["composed_from"]
    return json.loads(json.dumps(settings, default=name))


def home_of(kind: type) -> str:
    """The name of a class's file, which is the same whether that is run or imported."""
    return Path(getattr(sys.modules[kind.__module__], "__file__", "__main__")).stem


def learning_settings(config: RunConfig) -> dict[str, Any]:
    ignored = operational_keys(config)
    return {key: value for key, value in to_dict(config).items() if key not in ignored}


def command_of(config: RunConfig) -> dict[str, Any]:
    """The learning settings that the user chose, but for the seed. The others are defaults."""
    now = dict(flatten(learning_settings(config)))
    origin, ignored = config.composed_from or Origin({}, {}), operational_keys(config)
    chosen = {
        key: None if value is None else now.get(key, value)
        for key, value in origin.typed.items()
        if key.partition(".")[0] not in ignored
    }
    chosen |= {key: x for key, x in now.items() if origin.composed.get(key, ...) != x}
    chosen.pop("seed", None)
    return chosen | {"env": config.env, "preset": config.preset}


def experiment_id(config: RunConfig) -> str:
    """A hash that the seeds of one experiment share."""
    settings = learning_settings(config) | {"seed": None}
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]


def require_divisible(config: RunConfig, size: int, what: str, key: str) -> None:
    """Refuses a batch size, `config.<key>`, that does not divide `size`."""
    value = getattr(config, key)
    if value and size % value:
        fitting = next(divisor for divisor in range(min(value, size), 0, -1) if size % divisor == 0)
        raise RunError(f"{key}={value} does not divide {what} = {size}. Try {key}={fitting}.")


def build[ConfigT: RunConfig](config_type: type[ConfigT], settings: Mapping[str, Any]) -> ConfigT:
    """A config from plain values, converted to the declared types and held to their ranges."""
    adapter = _adapter(cast(Any, config_type))
    try:
        return adapter.validate_python(settings)
    except ValidationError as error:
        problems, meant = error.errors(), copy.deepcopy(settings)
    for problem in problems:
        with suppress(LookupError, TypeError):
            *groups, key = problem["loc"]
            functools.reduce(operator.getitem, groups, cast(Any, meant))[key] = _respelled(
                problem["input"]
            )
    try:
        return adapter.validate_python(meant)
    except ValidationError as error:
        left = {problem["loc"] for problem in error.errors()}
        problems = [problem for problem in problems if problem["loc"] in left] or error.errors()
        raise RunError("\n".join(_explain(config_type, item) for item in problems)) from None


def _respelled(value: Any) -> Any:
    """What a refused word may mean, such as 1M, None or MUON."""
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"(\d+\.?\d*)([kmb])", word := value.lower()):
        return float(Decimal(match[1]) * SUFFIXES[match[2]])
    return None if word in ("none", "null") else word


@functools.cache
def _adapter(config_type: type) -> TypeAdapter:
    return TypeAdapter(config_type)


def _explain(config_type: type[RunConfig], problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "tuple_type":
        return f"{key}={problem['input']}: this takes a list, as in {key}=[{problem['input']}]."
    if problem["type"] != "unexpected_keyword_argument":
        return f"{key}={problem['input']}: {problem['msg'].removeprefix('Value error, ')}."
    typed = next(flatten({key: problem["input"]}), (key,))[0]
    known = dict(flatten(to_dict(config_type())))
    near = difflib.get_close_matches(OTHER_NAMES.get(typed, typed), known, 1, cutoff=0.7)
    hint = f"Did you mean {near[0]}?" if near else f"See --help, or try env_options.{typed}."
    return f"Unknown setting {typed}. {hint}"

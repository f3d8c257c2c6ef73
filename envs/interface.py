"""What every batched environment looks like from outside."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np


class EnvError(Exception):
    """An environment cannot be made or has misbehaved. The message names cause and remedy."""


class Part(NamedTuple):
    """One array of a frame: an image `(channels, height, width)`, a team `(players, features)` or
    a vector `(size,)`. A last part of dtype bool says which actions are legal."""

    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Spec:
    """The sizes that an agent is built from."""

    frame: tuple[Part, ...]
    stack: int  # An observation is this many frames, oldest first, joined along their first axis.
    actions: int  # The number of choices, or the size of a continuous action.
    continuous: bool  # Continuous actions span [-1, 1], whatever the env's own bounds.
    time_limit: int | None
    # If an action is several choices at once, how many values each has. An agent then gives either
    # one value for each, or the number of a combination, of which there are `actions`.
    factors: tuple[int, ...] = ()
    bounded: bool = True  # If not, the env takes some continuous actions as they are.

    @property
    def observation_shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple((self.stack * part.shape[0], *part.shape[1:]) for part in self.frame)

    @property
    def has_image(self) -> bool:
        return len(self.frame[0].shape) == 3

    @property
    def masked(self) -> bool:
        return self.frame[-1].dtype == "bool"

    @property
    def action_space(self) -> str:
        return "continuous" if self.continuous else "masked" if self.masked else "discrete"

    @property
    def action_kind(self) -> str:
        """What an algorithm must serve."""
        return self.action_space if self.bounded else "unbounded"

    def by_factor(self, mask: np.ndarray) -> list[np.ndarray]:
        """A batch of masks holds the values of each factor in turn."""
        return np.split(mask, np.cumsum(self.factors[:-1], dtype=int), axis=1)

    def allows_an_action(self, mask: np.ndarray) -> np.ndarray:
        return np.all([each.any(1) for each in self.by_factor(mask)], axis=0)

    @property
    def frame_bytes(self) -> int:
        return sum(int(np.prod(part.shape)) * np.dtype(part.dtype).itemsize for part in self.frame)


class Description(NamedTuple):
    name: str  # The canonical spelling.
    family: str  # The kind of task, which picks an algorithm's defaults.
    protocol: dict[str, Any]
    spec: Spec
    spaces: Any  # A `Spaces`, which translates observations and actions.
    traceable: bool = False  # `env.traced()` lets compiled code step it.
    modules: tuple[ModuleType, ...] = ()  # The Python source behind it.
    on_device: bool = False  # It is written in JAX, and its `dynamics` are pure functions.
    code: Any = None  # What defines it, for an env whose module is a notebook.
    opponents: tuple[str, ...] = ()  # In a game for two: what `env_options.opponent` may be.
    suggested: Mapping[str, Any] = {}  # Options that a new run gets unless its user gives others.
    remarks: tuple[str, ...] = ()  # For the user, as training starts.


class Step(NamedTuple):
    """What one action led to, with a row for each env.

    An *episode* is what the learner sees and a *game* is what is scored. They differ where a lost
    life ends the episode. The step that ends an episode holds its true last frame. The next one
    ignores its action, holds the new episode's first frame and is not `valid`.
    """

    frame: tuple[np.ndarray, ...]  # The newest frame only.
    first: np.ndarray  # The frame opens a game, so earlier frames are no part of its stack.
    reward: np.ndarray  # For learning: clipped if the protocol says so.
    terminated: np.ndarray  # The episode ended, and nothing follows it.
    truncated: np.ndarray  # The episode was cut short, so its future still has value.
    valid: np.ndarray
    score: np.ndarray  # The unclipped reward.
    game_over: np.ndarray
    memory: Any = None  # What the env needs of this step to make sense of the next.
    info: Mapping[str, Any] = {}  # Numbers that the envs report as a game ends. NaN is none.


def opening_step(frame: tuple[np.ndarray, ...], memory: Any = None) -> Step:
    """The step that a reset amounts to."""
    no, zero = np.zeros(len(frame[0]), bool), np.zeros(len(frame[0]), np.float32)
    return Step(frame, ~no, zero, no, no, no, zero, no, memory)


def whole_game_step(
    last: Step, frame: tuple[np.ndarray, ...], reward: Any, terminated: Any, truncated: Any
) -> Step:
    """The step after `last` in an env whose episodes are its games."""
    first, game_over = last.game_over, terminated | truncated
    return Step(frame, first, reward, terminated, truncated, ~first, reward, game_over)


class Env(Protocol):
    """A batch of environments that restart by themselves."""

    spec: Spec

    def reset(self) -> Step: ...

    def step(self, action: np.ndarray) -> Step: ...

    def retire(self, done: np.ndarray) -> None:
        """The envs of this mask, which never are all, are of no more use. They need not play on."""
        return None

    def render(self) -> np.ndarray:
        """The first env's screen, as `[height, width, 3]` bytes, if it was made to render."""

    def state(self) -> Any:
        """What must outlive the process, or None. EnvPool cannot save an emulator."""
        return None

    def load_state(self, state: Any) -> None:
        return None

    def close(self) -> None: ...

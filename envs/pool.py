"""EnvPool behind the `Env` interface."""

import dataclasses
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from envs.interface import Description, Env, EnvError, Spec, Step, opening_step, whole_game_step
from envs.names import Task, find_task
from envs.patching import replaced
from envs.protocol import envpool_spec, evaluation_protocol, full_protocol
from envs.spaces import Spaces

# Gymnasium remarks on the float64 bounds that EnvPool gives to float32 spaces.
warnings.filterwarnings("ignore", ".*precision lowered by casting", UserWarning, "gymnasium")

FIRE = 1  # In the games that have it.

NOT_ENVPOOLS = ("karpathy", "unseen_levels", "fire_after_lost_life", "serve")

TracedStep = Callable[[Any, Step, Any], tuple[Any, Step]]


def open_env(name: str, options: dict[str, Any], evaluation: bool) -> tuple[Description, "PoolEnv"]:
    task = find_task(name)
    protocol = full_protocol(task, options)
    used = evaluation_protocol(task, protocol) if evaluation else protocol
    kind = ServingAtariEnv if used.get("serve") else AtariEnv if task.suite == "atari" else PoolEnv
    if used.get("karpathy"):
        from envs.karpathy import KarpathyPong as kind
    elif "CliffWalking" in task.id:
        kind = UnlimitedEnv
    env = kind(task, {key: value for key, value in used.items() if key not in NOT_ENVPOOLS})
    family = "pixels" if task.suite == "box2d" and env.spec.has_image else task.suite
    return Description(task.name, family, protocol, env.spec, env.spaces, env.traceable), env


class PoolEnv(Env):
    """Any task whose episodes are whole games."""

    def __init__(self, task: Task, protocol: dict[str, Any]) -> None:
        self._task, self._options = task, protocol
        native = envpool_spec(task, **protocol)
        self.spaces = self._spaces(native)
        self.spec: Spec = self.spaces.spec(1, protocol.get("max_episode_steps") or None)

    def _spaces(self, native: Any) -> Spaces:
        observations = native.observation_space
        if self._task.suite == "toy_text" and observations.shape and observations.dtype.kind == "i":
            observations = spaces.MultiDiscrete(observations.high + 1)
        return Spaces(observations, native.action_space)

    def start(self, seeds: list[int], threads: int, render: bool) -> None:
        import envpool

        options = self._options | ({"render_mode": "rgb_array"} if render else {})
        try:
            self._pool = envpool.make_gymnasium(
                self._task.id, num_envs=len(seeds), num_threads=threads, env_seed=seeds, **options
            )
        except RuntimeError as error:
            raise EnvError(f"EnvPool cannot start {self._task.name}: {error}") from None

    def reset(self) -> Step:
        self._last = self._opening(*self._pool.reset())
        return self._last

    def step(self, action: np.ndarray) -> Step:
        if len(action) != len(self._last.first):
            raise EnvError(f"{len(self._last.first)} envs were given {len(action)} actions.")
        self.spaces.check(action)
        self._last = self._advance(self.spaces.decode(action))
        return self._last

    def _advance(self, action: Any) -> Step:
        return self._translate(self._last, *self._pool.step(action))

    def traced(self) -> tuple[np.ndarray, TracedStep]:
        """A handle and `step(handle, last, action)`, which JAX can compile. Thread the handle."""
        from jax import ffi

        call = ffi.ffi_call
        with replaced(ffi, "ffi_call", lambda *a, has_side_effect, **k: call(*a, **k)):
            handle, _, _, step = self._pool.xla()

        def traced_step(handle: Any, last: Step, action: Any) -> tuple[Any, Step]:
            if not self.spec.continuous:  # Keeps EnvPool safe until the caller can check it.
                action = action.clip(0, self.spec.actions - 1)
            handle, result = step(handle, self.spaces.decode(action))
            return handle, self._translate(last, *result)

        return handle, traced_step

    @property
    def traceable(self) -> bool:
        """JAX would hand EnvPool 32-bit buffers for its 64-bit arrays."""
        native = envpool_spec(self._task, **self._options)
        arrays = native.state_array_spec | native.action_array_spec
        return sys.platform == "linux" and all(
            np.dtype(array.dtype).itemsize <= 4 for array in arrays.values()
        )

    def _opening(self, observation: Any, info: Any) -> Step:
        return opening_step(self.spaces.encode(observation))

    def _translate(
        self, last: Step, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> Step:
        """Serves NumPy's arrays and JAX's alike."""
        frame = self.spaces.encode(observation)
        return whole_game_step(last, frame, reward, terminated, truncated)

    def render(self) -> np.ndarray:
        try:
            return self._pool.render(0)[0]
        except RuntimeError as error:
            raise EnvError(f"EnvPool cannot draw {self._task.name} here: {error}") from None

    def close(self) -> None:
        self._pool = None  # `close()` frees nothing; dropping the last reference does.


class UnlimitedEnv(PoolEnv):
    """A task that ignores `max_episode_steps`, whose games are cut short here."""

    traceable = False

    def _translate(
        self, last: Step, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> Step:
        elapsed = info["elapsed_step"]
        if len(cut := np.flatnonzero(last.truncated)):
            observation[cut] = self._pool.reset(cut)[0]
            reward[cut] = terminated[cut] = elapsed[cut] = 0
        truncated = ~terminated & (elapsed >= self.spec.time_limit)
        return super()._translate(last, observation, reward, terminated, truncated, info)


class AtariEnv(PoolEnv):
    """Atari, where a lost life may end an episode and stacks are rebuilt from single frames."""

    _playing: np.ndarray | None = None  # The numbers of the envs that have not retired, if any has.

    def __init__(self, task: Task, protocol: dict[str, Any]) -> None:
        super().__init__(task, protocol | {"stack_num": 1})
        self.spec = dataclasses.replace(self.spec, stack=protocol["stack_num"])

    def retire(self, done: np.ndarray) -> None:
        """One stalled game lasts 27,000 steps, which the other emulators would all have to make."""
        self._playing = np.flatnonzero(~done).astype(np.int32) if done.any() else None

    def _advance(self, action: Any) -> Step:
        if (playing := self._playing) is None:
            return super()._advance(action)
        from jax import tree

        def among(everyone: np.ndarray, own: np.ndarray) -> np.ndarray:
            rows = np.zeros_like(everyone)
            rows[playing] = own
            return rows

        last = tree.map(lambda x: x[playing], self._last)
        step = self._translate(last, *self._pool.step(action[playing], playing))
        return tree.map(among, self._last, step)

    def _opening(self, observation: Any, info: Any) -> Step:
        return opening_step(self.spaces.encode(observation), memory=info["lives"])

    def _translate(
        self, last: Step, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> Step:
        dummy = last.terminated | last.truncated
        ended = info["terminated"] > 0
        # If the game ends in the no-ops after a lost life, EnvPool restarts it without a word.
        restarted = dummy & ~last.game_over & (info["lives"] > last.memory)
        return Step(
            frame=self.spaces.encode(observation),
            first=last.game_over & dummy | restarted,
            reward=reward,
            terminated=terminated | ended & truncated,  # EnvPool calls this truncated only.
            truncated=truncated & ~ended,
            valid=~dummy,
            score=info["reward"],
            game_over=ended & ~dummy | truncated | restarted,
            memory=info["lives"],
        )


class ServingAtariEnv(AtariEnv):
    """Whole games for an agent that never had to serve: in training, each life began with FIRE."""

    _life_lost: Any = False

    def step(self, action: np.ndarray) -> Step:
        lives = self._last.memory
        step = super().step(np.where(self._life_lost, FIRE, action))
        self._life_lost = step.memory < lives
        return step

"""EnvPool behind the `Env` interface."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from gymnasium import spaces

from envs.interface import EnvError, Spec, Step, opening_step, whole_game_step
from envs.names import Task
from envs.protocol import envpool_spec
from envs.spaces import Spaces

# Gymnasium remarks on the float64 bounds that EnvPool gives to float32 spaces.
warnings.filterwarnings("ignore", ".*precision lowered by casting", UserWarning, "gymnasium")


class PoolEnv:
    """Any task whose episodes are whole games."""

    def __init__(self, task: Task, protocol: dict[str, Any]) -> None:
        self._task, self._options = task, protocol
        native = envpool_spec(task, **protocol)
        observations, actions = native.observation_space, native.action_space
        if task.suite == "toy_text" and observations.shape and observations.dtype.kind == "i":
            observations = spaces.MultiDiscrete(observations.high + 1)
        self.spaces = Spaces(observations, actions)
        self.spec: Spec = self.spaces.spec(1, protocol.get("max_episode_steps"))

    def start(self, seeds: list[int], threads: int) -> None:
        import envpool

        self._pool = envpool.make_gymnasium(
            self._task.id, num_envs=len(seeds), num_threads=threads, env_seed=seeds, **self._options
        )

    def reset(self) -> Step:
        observation, _ = self._pool.reset()
        self._last = opening_step(self.spaces.encode(observation))
        return self._last

    def step(self, action: np.ndarray) -> Step:
        if len(action) != len(self._last.first):
            raise EnvError(f"{len(self._last.first)} envs were given {len(action)} actions.")
        self._last = self._translate(*self._pool.step(self.spaces.decode(action)))
        return self._last

    def _translate(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> Step:
        frame = self.spaces.encode(observation)
        return whole_game_step(self._last, frame, reward, terminated, truncated)

    def state(self) -> None:
        """EnvPool cannot save an emulator."""

    def load_state(self, state: Any) -> None:
        """There is none."""

    def close(self) -> None:
        self._pool = None  # `close()` frees nothing; dropping the last reference does.


class AtariEnv(PoolEnv):
    """Atari, where a lost life may end an episode and stacks are rebuilt from single frames."""

    def __init__(self, task: Task, protocol: dict[str, Any]) -> None:
        super().__init__(task, protocol | {"stack_num": 1})
        self.spec = dataclasses.replace(self.spec, stack=protocol["stack_num"])
        self._lives = 0

    def _translate(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> Step:
        dummy = self._last.terminated | self._last.truncated
        ended = info["terminated"] > 0
        # If the game ends in the no-ops after a lost life, EnvPool restarts it without a word.
        restarted = dummy & ~self._last.game_over & (info["lives"] > self._lives)
        self._lives = info["lives"]
        return Step(
            frame=self.spaces.encode(observation),
            first=self._last.game_over & dummy | restarted,
            reward=reward,
            terminated=terminated | ended & truncated,  # EnvPool calls this truncated only.
            truncated=truncated & ~ended,
            valid=~dummy,
            score=info["reward"],
            game_over=ended & ~dummy | truncated | restarted,
        )

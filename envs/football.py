"""Google Research Football (Kurach et al., 2020) on Google's own engine, with both sides open."""

import contextlib
import dataclasses
import difflib
import functools
import io
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from gymnasium import spaces
from pydantic import Field

from envs.football_features import ACTIONS, features, to_goal
from envs.interface import Description, EnvError, Part
from envs.names import FOOTBALL
from envs.protocol import checked_options
from envs.spaces import Spaces
from envs.versus import Frame, Opponent, Position, Versus, best_legal

OPPONENTS: tuple[str, ...] = ("bot", "random")
PROTOCOL = {"opponent": "bot", "frame_skip": 1, "shaping": 0.0, "replays": None}
TYPES = {
    "opponent": Literal[OPPONENTS],
    "frame_skip": Annotated[int, Field(ge=1)],
    "shaping": Annotated[float, Field(ge=0, allow_inf_nan=False)],
    "replays": Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)] | None,
}
IDLE, ZONES = 0, 10


@functools.cache
def _library() -> Any:
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # The old Gym announces its retirement.
            import gfootball.env.football_env_core
    except ImportError as error:
        raise EnvError(
            f"Football with both sides needs Google's engine ({error}). Run:\n  make football"
        ) from None
    return gfootball.env


def find_scenario(name: str) -> str:
    known = {each.lower(): each for each in _library().scenario_builder.all_scenarios()}
    known = {key: each for key, each in known.items() if not key.startswith("test")}
    typed = name[len(FOOTBALL) :].lower().replace("-", "_")
    if typed not in known:
        near = difflib.get_close_matches(typed, known, n=1, cutoff=0)[0]
        raise EnvError(f"Unknown env {name!r}. Did you mean {FOOTBALL}{near}?")
    return known[typed]


def open_env(name: str, options: dict[str, Any], evaluation: bool) -> tuple[Description, Versus]:
    name = FOOTBALL + (scenario := find_scenario(name))
    protocol = PROTOCOL | checked_options(name, PROTOCOL, TYPES, options)
    seat = "first" if scenario.startswith("academy") else "both"  # Drills are for the left.
    env = Versus(FootballGames(scenario, protocol), seat)
    about = Description(name, "football_match", protocol, env.spec, env.spaces)
    return about._replace(opponents=OPPONENTS), env


class _Match:
    """One engine. Each side sees itself attacking to the right."""

    def __init__(self, scenario: str, protocol: dict[str, Any], seed: int, sides: int) -> None:
        self._sides, self._shaping, self._skip = sides, protocol["shaping"], protocol["frame_skip"]
        self._rng, self.over = np.random.default_rng(seed), True
        settings = {
            "level": scenario,
            "players": [f"agent:left_players=1,right_players={sides - 1}"],
            "episode_number": seed % 2,  # Decides who kicks off.
            "game_engine_random_seed": seed,
        }
        if folder := protocol["replays"]:
            (folder := Path(folder).expanduser()).mkdir(parents=True, exist_ok=True)
            settings |= {"dump_full_episodes": True, "tracesdir": str(folder)}
        self._config = _library().config.Config(settings)
        scene = self.scene = self._config.ScenarioConfig()
        if scene.control_all_players and not scene.dynamic_player_selection:
            raise EnvError(f"{scenario} wants an agent for each player. Try {FOOTBALL}5_vs_5.")
        self.engine = _library().football_env_core.FootballEnvCore(self._config)

    def move(self, actions: Any) -> tuple[Any, ...]:
        """One row of a `Position`, with a frame for each side."""
        rotation, goals, restart = _library().observation_rotation, 0, self.over
        if restart:
            self._config["game_engine_random_seed"] = int(self._rng.integers(2 * 10**9))
            self.engine.reset()
            self.raw, self.over, self._zones = self.engine.observation(), False, [0, 0]
        else:
            both = int(actions[0]), rotation.flip_single_action(int(actions[1]), self._config)
            for _ in range(self._skip):
                self.raw, scored, self.over, _ = self.engine.step(both[: self._sides])
                goals, both = goals + scored, (IDLE, IDLE)  # Under which a player keeps running.
                if self.over:
                    break
        views = [self.raw, rotation.flip_observation(self.raw, self._config)]
        score = np.array([goals, -goals], np.float32)
        zones = [0, 0] if restart else list(map(self._advance, (0, 1), views, score.tolist()))
        bonus = np.array(zones)
        frames = [features(view) for view in views[: self._sides]]
        reward = score + self._shaping / ZONES * np.float32(bonus - bonus[::-1])
        return frames * (2 // self._sides), reward, score, self.over

    def _advance(self, side: int, view: dict[str, Any], goals: float) -> int:
        """New zones on the way to the goal that a side has carried the ball into, or scored past.

        These are the paper's checkpoints: each pays once a game.
        """
        distance, before = to_goal(view), self._zones[side]
        reached = int((distance < np.linspace(0.99, 0.19, ZONES)).sum())
        held = ZONES if goals > 0 else reached if view["ball_owned_team"] == 0 else 0
        self._zones[side] = max(before, held)
        return self._zones[side] - before


class FootballGames:
    def __init__(self, scenario: str, protocol: dict[str, Any]) -> None:
        self._scenario, self._protocol, self._matches = scenario, protocol, list[_Match]()
        frame, duration = _probe(scenario)
        self.spaces = Spaces(spaces.Box(0, 1), spaces.Discrete(ACTIONS))  # Only for the actions.
        time_limit = math.ceil(duration / protocol["frame_skip"])
        self.spec = dataclasses.replace(self.spaces.spec(1, time_limit), frame=frame)

    def start(self, seeds: list[int], threads: int, render: bool) -> None:
        self._seeds, self._threads = seeds, ThreadPoolExecutor(threads, "football")

    def fixed_opponent(self, rng: np.random.Generator) -> Opponent | None:
        def play(envs: np.ndarray, frame: Frame, opening: np.ndarray) -> np.ndarray:
            return best_legal(rng, frame[-1])

        return play if self._protocol["opponent"] == "random" else None

    def reset(self, both_seats: bool) -> Position:
        for seed in self._seeds:
            self._matches.append(_Match(self._scenario, self._protocol, seed, 1 + both_seats))
        return self.move(np.arange(len(self._seeds)), np.zeros((len(self._seeds), 2)))

    def move(self, envs: np.ndarray, actions: np.ndarray) -> Position:
        # The engine releases the interpreter's lock while it steps.
        rows = self._threads.map(_Match.move, (self._matches[env] for env in envs), actions)
        frames, *rest = zip(*rows, strict=True)
        parts = range(len(self.spec.frame))
        frame = tuple(np.array([[side[i] for side in pair] for pair in frames]) for i in parts)
        return Position(frame, np.ones((len(envs), 2), bool), *map(np.array, rest))

    def render(self) -> np.ndarray:
        """The engine's map of the pitch."""
        drawing = _library().observation_processor
        state = drawing.ObservationState({"observation": self._matches[0].raw})
        return drawing.get_frame(state)[..., ::-1]

    def close(self) -> None:
        self._threads.shutdown()
        for match in self._matches:
            match.engine.close()


@functools.cache
def _probe(scenario: str) -> tuple[tuple[Part, ...], int]:
    match = _Match(scenario, PROTOCOL, seed=0, sides=1)
    frame = tuple(Part(part.shape, part.dtype.name) for part in match.move(None)[0][0])
    match.engine.close()
    return frame, match.scene.game_duration + 1

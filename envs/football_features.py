"""What a football agent sees: both teams, its own situation, and the actions that make sense."""

from typing import Any

import numpy as np

from envs.versus import Frame

ACTIONS, ROLES, GAME_MODES = 19, 10, 7
PASSES, SHOT, SLIDE = [9, 10, 11], 12, 16
SPRINT, DRIBBLE, STOP_RUNNING, STOP_SPRINT, STOP_DRIBBLE = 13, 17, 14, 15, 18
REACH = 0.04  # Within this of a free ball, a kick is worth trying. The pitch is 2 long.
RANGE = 0.4  # Within this of the goal, a shot is.
SPEED = 50  # Brings the distance covered in one step near 1.


def features(raw: dict[str, Any]) -> Frame:
    """From the engine's raw observation, in which the agent attacks to the right."""
    me, sticky = raw["left_agent_controlled_player"][0], raw["left_agent_sticky_actions"][0]
    here, owner = raw["left_team"][me], raw["ball_owned_team"]
    ours, theirs = _team(raw, "left_team", 0, here), _team(raw, "right_team", 1, here)
    to_ball = raw["ball"][:2] - here
    distance, mine = np.hypot(*to_ball), owner == 0 and raw["ball_owned_player"] == me
    mate = np.where(np.arange(len(ours)) == me, np.inf, ours[:, 0]).argmin()
    situation = [
        ours[me],
        sticky,
        np.arange(ROLES) == raw["left_team_roles"][me],
        raw["ball"] * (1, 1, 0.3),
        raw["ball_direction"] * (SPEED / 2, SPEED / 2, 1),
        to_ball,
        to_ball / (distance + 0.02),  # Its bearing, which small offsets would hide.
        [distance, owner == -1, owner == 0, owner == 1],
        ours[mate],
        theirs[theirs[:, 0].argmin()],
        np.arange(GAME_MODES) == raw["game_mode"],
        [np.clip(raw["score"][0] - raw["score"][1], -3, 3) / 3, raw["steps_left"] / 3000],
    ]
    legal = np.ones(ACTIONS, bool)
    at_ball, set_piece = owner == 0 or (owner == -1 and distance < REACH), raw["game_mode"] != 0
    legal[PASSES] = set_piece or (at_ball and len(ours) > 1)
    legal[SHOT] = set_piece or (at_ball and to_goal(raw) < RANGE)
    legal[[SLIDE, STOP_RUNNING]] = owner != 0, any(sticky[:8])
    legal[[SPRINT, STOP_SPRINT]] = not sticky[8], sticky[8]
    legal[[DRIBBLE, STOP_DRIBBLE]] = mine and not sticky[9], sticky[9]
    return ours, theirs, np.concatenate(situation, dtype=np.float32), legal


def to_goal(raw: dict[str, Any]) -> float:
    """The ball's distance from the goal that the agent attacks."""
    return np.hypot(1 - raw["ball"][0], raw["ball"][1])


def _team(raw: dict[str, Any], name: str, number: int, here: np.ndarray) -> np.ndarray:
    """[players, features]. The first feature is the distance from the agent's player."""
    place, motion = raw[name], raw[f"{name}_direction"] * SPEED
    owner = raw["ball_owned_player"] if raw["ball_owned_team"] == number else -1
    columns = [
        np.hypot(*(place - here).T),
        place - here,
        place,
        motion,
        np.hypot(*motion.T),
        np.arange(len(place)) == owner,
        raw[f"{name}_roles"] == 0,  # The keeper.
        raw[f"{name}_tired_factor"],
        raw[f"{name}_active"],
    ]
    return np.column_stack(columns).astype(np.float32)

"""PPO in a league of itself and its own past, for games of two. The defaults are for board games.

The opponent's moves are part of the env (envs/versus.py), so PPO's update sees the learner's
seat only. Opponents are drawn by prioritised fictitious self-play (Vinyals et al., 2019).
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import optimize, special

from jaxcade import Run, RunError
from algos import ppo
from envs import Spec
from jaxcade.cli import main
from jaxcade.collector import Episode
from jaxcade.config import Count, Fraction, Positive, Rate, Text, Weight
from jaxcade.model import Model
from jaxcade.normalize import RewardScale
from jaxcade.optimize import Loss, OptimizerName
from jaxcade.rivals import ITSELF, Lineup
from jaxcade.session import open_training
from networks.torsos import TorsoName

act, make_policy = ppo.act, ppo.make_policy

LEARNER = -1  # Its row and column of the payoff table, after those of the pool.
PRIOR_GAMES = 4  # Imagined draws, which keep a win rate near a half until there is evidence.
LEAST_SHARE = 1e-3  # Of the points of any pair, which keeps ratings finite.
ELO = 400 / np.log(10)  # Rating points for each unit of the log-odds of winning.


@dataclass(frozen=True)
class Config(ppo.Config):
    recipes: ClassVar[str] = "selfplay"
    needs_two_players: ClassVar[bool] = True

    env: Text = "ConnectFour"
    total_steps: Count = 10_000_000
    num_envs: Count = 512
    rollout_steps: Count = 16
    network: TorsoName = "mlp"
    hidden: tuple[Count, ...] | None = (256, 256)
    epochs: Count = 2
    minibatch_size: Count | None = 1024
    optimizer: OptimizerName = "muon"
    learning_rate: Positive = 3e-3
    gae_lambda: Fraction = 0.8
    clip: Positive = 0.2
    value_clip: Positive | None = None
    value_weight: Weight = 2.0
    entropy_weight: Weight = 0.25  # High, or self-play narrows to a few lines of play.

    matches: Count = 4  # Opponents drawn for each rollout, who share its new games.
    self_play: Fraction = 0.5  # The chance that such an opponent is the learner itself.
    pfsp_exponent: Weight = 2.0  # Else a snapshot, with weight (1 - win rate) to this power.
    pool_size: Count = 16  # The most snapshots kept.
    payoff_decay: Rate = 0.9  # What the learner's past results are multiplied by, each rollout.
    snapshot_win_rate: Fraction = 0.7  # Take a snapshot on beating all the others this often,
    snapshot_every_steps: Count = 700_000  # or this long after the last.

    def check(self) -> None:
        super().check()
        if self.pool_size < 2:
            raise RunError(
                "The pool holds the first snapshot and the last. Set pool_size=2 or more."
            )


class League(NamedTuple):
    """Frozen snapshots in the slots of a pool, and how they and the learner have fared."""

    pool: tuple[Model, ...]
    number: np.ndarray  # [pool]: which snapshot a slot holds, counted from 0, or -1 for none.
    step: np.ndarray  # [pool]: when it was taken.
    points: np.ndarray  # [pool + 1, pool + 1]: row against column; a win is 1 and a draw a half.

    def on_host(self) -> Self:
        return type(self)(self.pool, *map(np.array, self[1:]))

    def win_rates(self) -> np.ndarray:
        """The learner's share of the points against each snapshot."""
        won, lost = self.points[LEARNER, :-1], self.points[:-1, LEARNER]
        return (won + PRIOR_GAMES / 2) / (won + lost + PRIOR_GAMES)

    def table(self) -> tuple[np.ndarray, np.ndarray]:
        """The slots in use, by age, and the points among them and the learner, who comes last."""
        slots = self.number.argsort()[(self.number < 0).sum() :]
        return slots, self.points[np.ix_(*[[*slots, LEARNER]] * 2)].astype(float)

    def summary(self) -> dict[str, Any]:
        league = self.on_host()
        slots, points = league.table()
        return {
            "snapshots": league.number[slots].tolist(),
            "steps": league.step[slots].tolist(),
            "ratings": ratings(points).round(1).tolist(),
            "points": points.round(3).tolist(),
        }


class State(NamedTuple):
    policy: Model
    opt_state: Any
    reward_scale: RewardScale
    key: Array
    league: League


def no_league(config: Config, policy: Model) -> League:
    """One without any snapshot. `policy` only gives the slots their shape."""
    size = config.pool_size
    empty = (jax.tree.map(jnp.zeros_like, policy),) * size
    points = np.zeros((size + 1, size + 1), np.float32)
    return League(empty, np.full(size, -1, np.int32), np.zeros(size, np.int32), points)


def init(config: Config, spec: Spec, key: Array) -> State:
    learner = ppo.init(config, spec, key)
    return State(*learner, no_league(config, learner.policy))


def snapshot_is_due(config: Config, league: League, step: int) -> bool:
    beats_all = (league.win_rates() >= config.snapshot_win_rate)[league.number >= 0].all()
    return bool(beats_all or step - league.step.max() >= config.snapshot_every_steps)


def with_snapshot(league: League, policy: Model, step: int) -> League:
    """The snapshot inherits the learner's results.

    In a full pool it replaces the easiest opponent but the first, which anchors the ratings.
    """
    pool, number, steps, points = league.on_host()
    slot = np.select([number < 0, number == 0], [2, -1], league.win_rates()).argmax()
    number[slot], steps[slot] = number.max() + 1, step
    points[LEARNER, slot] = points[slot, LEARNER] = 0
    points[slot], points[:, slot] = points[LEARNER], points[:, LEARNER]
    frozen = jax.tree.map(jnp.copy, policy)  # The update overwrites the policy in place.
    return League((*pool[:slot], frozen, *pool[slot + 1 :]), number, steps, points)


def draw_lineup(config: Config, league: League, rng: np.random.Generator) -> Lineup:
    losing = np.where(league.number >= 0, 1 - league.win_rates().astype(float), 0)
    weight = (league.number >= 0) * (losing / losing.max()) ** config.pfsp_exponent
    slots = rng.choice(len(weight), config.matches, p=weight / weight.sum())
    return [
        (ITSELF, None)
        if rng.random() < config.self_play
        else (int(league.number[slot]), league.pool[slot])
        for slot in slots
    ]


def with_results(config: Config, league: League, games: list[Episode]) -> League:
    """Games against itself, or against a snapshot that has left the pool, do not count."""
    league = league.on_host()
    won, lost = league.points[LEARNER, :-1], league.points[:-1, LEARNER]
    results = np.array([(g.opponent, g.score) for g in games if g.opponent != ITSELF])
    opponent, score = results.reshape(-1, 2).T
    played, points = league.number[:, None] == opponent, (1 + np.sign(score)) / 2
    won[:] = config.payoff_decay * won + played @ points
    lost[:] = config.payoff_decay * lost + played @ (1 - points)
    return league


def ratings(points: np.ndarray) -> np.ndarray:
    """The Elo ratings R, the first being 0, that best explain a table of points by

    P(i beats j) = 1 / (1 + 10^((R_j - R_i) / 400)).

    Pairs that have met weigh about alike. By games, the few hard opponents would decide all, and
    each narrow win over the last snapshot would count as progress against every other.
    """
    won = points / (points + points.T + PRIOR_GAMES) + LEAST_SHARE

    def surprise(others: np.ndarray) -> tuple[float, np.ndarray]:
        strength = np.append(0, others)
        lead = strength[:, None] - strength
        pull = won * special.expit(-lead)
        return -(won * special.log_expit(lead)).sum(), (pull.sum(0) - pull.sum(1))[1:]

    fit = optimize.minimize(surprise, np.zeros(len(points) - 1), jac=True)
    return ELO * np.append(0, fit.x)


def train(config: Config, loss: Loss = ppo.loss) -> Run:
    with open_training(config, act, None if loss is ppo.loss else loss) as training:
        state = training.restore(init)
        league = state.league.on_host()
        while training.unfinished():
            if snapshot_is_due(config, league, training.step):
                league = with_snapshot(league, state.policy, training.step)
            lineup = draw_lineup(config, league, np.random.default_rng(np.asarray(state.key)))
            rollout = training.collect(state.policy, lineup)
            learner, metrics = ppo.update(config, ppo.State(*state[:-1]), rollout, loss)
            league = with_results(config, league, training.games)
            state = State(*learner, league)
            rating, snapshots = ratings(league.table()[1])[LEARNER], league.number.max() + 1
            training.record(state, metrics | {"rating": rating, "snapshots": snapshots})
    return training.run


if __name__ == "__main__":
    main(Config)

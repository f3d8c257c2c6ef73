"""Tianshou's Rainbow and REINFORCE on EnvPool, with a jaxcade config."""

import json
import sys
from collections.abc import Callable
from typing import Any

import envpool
import torch
from tianshou.algorithm import RainbowDQN, Reinforce
from tianshou.algorithm.modelfree.c51 import C51Policy
from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from tianshou.env.atari.atari_network import DQNet, RainbowNet, ScaledObsInputActionReprNet
from tianshou.utils.net.common import Net
from tianshou.utils.torch_utils import policy_within_training_step, torch_train_mode

import envs.pool  # noqa: F401  Silences Gymnasium's remarks on EnvPool's spaces.
from experiments.benchmark.meter import Meter

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FRAMES_ONCE = {"ignore_obs_next": True, "save_only_last_obs": True, "stack_num": 4}
Parts = tuple[Any, Any, dict[str, int], Callable[[], None]]  # Algorithm, buffer, amount, update.


def rainbow(config: dict[str, Any], pool: Any) -> Parts:
    network = RainbowNet(c=4, h=84, w=84, action_shape=[pool.action_space.n])
    algorithm = RainbowDQN(
        policy=C51Policy(network, pool.action_space),
        optim=AdamOptimizerFactory(lr=config["learning_rate"], eps=config["optimizer_eps"]),
        n_step_return_horizon=config["n_steps"],
        target_update_freq=int(config["target_every_steps"] / config["steps_per_update"]),
    )
    exponents = {"alpha": config["priority_exponent"], "beta": config["importance_exponent"]}
    buffer = PrioritizedVectorReplayBuffer(
        config["replay_capacity"], len(pool), **exponents, **FRAMES_ONCE
    )

    def update() -> None:
        algorithm.update(buffer, config["batch_size"])

    return algorithm, buffer, {"n_step": int(config["steps_per_update"])}, update


def reinforce(config: dict[str, Any], pool: Any) -> Parts:
    actions, shape = int(pool.action_space.n), pool.observation_space.shape
    if mlp := config["network"] == "mlp":
        actor = Net(
            state_shape=shape,
            action_shape=actions,
            hidden_sizes=config["hidden"],
            activation=torch.nn.Tanh,
        )
    else:
        actor = ScaledObsInputActionReprNet(DQNet(*shape, actions))
    policy = ProbabilisticActorPolicy(
        actor=actor,
        dist_fn=lambda logits: torch.distributions.Categorical(logits=logits),
        action_space=pool.action_space,
        action_scaling=False,
    )
    optimizer = AdamOptimizerFactory(lr=config["learning_rate"])
    algorithm = Reinforce(policy=policy, optim=optimizer, return_standardization=True)
    buffer = VectorReplayBuffer(2048 * len(pool), len(pool), **({} if mlp else FRAMES_ONCE))

    def update() -> None:
        algorithm.update(buffer, batch_size=len(buffer), repeat=1)
        buffer.reset()

    return algorithm, buffer, {"n_episode": config["episodes_per_update"]}, update


def main(job: dict[str, Any]) -> None:
    config, meter = job["config"], Meter(job["seconds"])
    pool = envpool.make_gymnasium(**job["pool"])
    pool.step = meter.timed("emulation", pool.step)
    make = {"rainbow": rainbow, "reinforce": reinforce}[job["command"][0]]
    algorithm, buffer, amount, update = make(config, pool)
    collector = Collector(algorithm.to(DEVICE), pool, buffer)
    collector.reset()
    collect = meter.timed("collecting", collector.collect)
    with policy_within_training_step(algorithm.policy), torch_train_mode(algorithm.policy):
        while True:
            collect(**amount)
            if collector.collect_step >= config.get("learning_starts", 0):
                update()
                meter.tick(collector.collect_step)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))

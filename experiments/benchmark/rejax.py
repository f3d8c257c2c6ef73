"""rejax's PPO on gymnax's envs, with a jaxcade config. It runs in an environment of its own."""

import itertools
import json
import sys
from typing import Any

import jax
from flax import linen as nn
from rejax import PPO
from rejax.evaluate import evaluate
from rejax.networks import DiscretePolicy

from experiments.benchmark.meter import Meter

GYMNAX_NAMES = {"jax:CartPole": "CartPole-v1", "minatar:Breakout": "Breakout-MinAtar"}
STEPS_A_CALL = 16_384  # So that Python's share is nothing.


class Grid(nn.Module):
    """jaxcade's `network=grid`."""

    @nn.compact
    def __call__(self, board: jax.Array) -> jax.Array:
        x = nn.relu(nn.Conv(16, (3, 3), padding="VALID")(board))
        return nn.relu(nn.Dense(128)(x.reshape(len(x), -1)))


class GridActor(DiscretePolicy):
    def setup(self) -> None:
        self.features, self.action_logits = Grid(), nn.Dense(self.action_dim)


class GridCritic(nn.Module):
    @nn.compact
    def __call__(self, board: jax.Array) -> jax.Array:
        return nn.Dense(1)(Grid()(board))[:, 0]


def agent_of(config: dict[str, Any]) -> Any:
    def score(agent: Any, state: Any, key: jax.Array) -> Any:
        limit, episodes = agent.env_params.max_steps_in_episode, config["eval"]["episodes"]
        return evaluate(agent.make_act(state), key, agent.env, agent.env_params, episodes, limit)

    same = "num_envs", "learning_rate", "gamma", "gae_lambda", "max_grad_norm", "normalize_rewards"
    agent = PPO.create(
        env=GYMNAX_NAMES[config["env"]],
        agent_kwargs={"activation": config["activation"]},
        num_steps=config["rollout_steps"],
        num_epochs=config["epochs"],
        num_minibatches=config["num_envs"] * config["rollout_steps"] // config["minibatch_size"],
        clip_eps=config["clip"],
        ent_coef=config["entropy_weight"],
        normalize_observations=config["normalize_observations"],
        total_timesteps=config["total_steps"],
        eval_freq=config["eval"]["every_steps"],
        skip_initial_evaluation=True,
        **{key: config[key] for key in same},
    ).replace(eval_callback=score)
    if config["network"] == "grid":
        return agent.replace(actor=GridActor(agent.action_dim, (), nn.relu), critic=GridCritic())
    return agent


def main(job: dict[str, Any]) -> None:
    agent, meter, seeds = agent_of(job["config"]), Meter(job["seconds"]), job["seeds"]
    keys = jax.random.split(jax.random.PRNGKey(0), seeds)
    keys, each = (keys, jax.vmap) if seeds > 1 else (keys[0], lambda function: function)
    if job["whole"]:
        jax.block_until_ready(jax.jit(each(agent.train))(keys))
        return meter.end(seeds * agent.total_timesteps)
    rounds = max(1, STEPS_A_CALL // (seeds * agent.iteration_size))

    def train(state: Any) -> Any:
        return jax.lax.fori_loop(0, rounds, lambda _, state: agent.train_iteration(state), state)

    state, call = jax.jit(each(agent.init_state))(keys), jax.jit(each(train))
    for calls in itertools.count(1):
        state = jax.block_until_ready(call(state))
        meter.tick(calls * rounds * seeds * agent.iteration_size)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))

"""Stable-Baselines3's PPO and A2C on EnvPool, with a jaxcade config."""

import json
import sys
from typing import Any

import envpool
import numpy as np
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from torch import nn

import envs.pool  # noqa: F401  Silences Gymnasium's remarks on EnvPool's spaces.
from experiments.benchmark.meter import Meter


class PoolVecEnv(VecEnv):
    """Passes EnvPool's dummy steps on as they are, which is the cheapest for the peer."""

    def __init__(self, pool: Any, meter: Meter) -> None:
        self._pool, self._step = pool, meter.timed("emulation", pool.step)
        super().__init__(len(pool), pool.observation_space, pool.action_space)

    def reset(self) -> Any:
        return self._pool.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observation, reward, terminated, truncated, _ = self._step(self._actions)
        return observation, reward, terminated | truncated, [{} for _ in reward]

    def get_attr(self, *_: Any) -> list[None]:
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


class Residual(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return x + super().forward(x)


class Impala(BaseFeaturesExtractor):
    """jaxcade's `network=impala`, for frames of 84 x 84."""

    def __init__(self, space: Any) -> None:
        super().__init__(space, features_dim=256)
        layers, inputs = [], space.shape[0]
        for width in (16, 32, 32):
            layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
            for _ in range(2):
                inner, outer = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
                layers.append(Residual(nn.ReLU(), inner, nn.ReLU(), outer))
            inputs = width
        dense = nn.ReLU(), nn.Flatten(), nn.Linear(inputs * 11 * 11, 256), nn.ReLU()
        self.layers = nn.Sequential(*layers, *dense)

    def forward(self, x: Any) -> Any:
        return self.layers(x)


def main(job: dict[str, Any]) -> None:
    config, meter = job["config"], Meter(job["seconds"])
    pool = envpool.make_gymnasium(**job["pool"])
    env, mlp = PoolVecEnv(pool, meter), config["network"] == "mlp"
    if config["normalize_rewards"] or (mlp and config["normalize_observations"]):
        scaled = {"norm_obs": mlp and config["normalize_observations"]}
        env = VecNormalize(env, norm_reward=config["normalize_rewards"], **scaled)
    settings = {
        "policy": "MlpPolicy" if mlp else "CnnPolicy",  # Their networks are our defaults.
        "env": env,
        "n_steps": config["rollout_steps"],
        "ent_coef": config["entropy_weight"],
        "normalize_advantage": config["normalize_advantages"],
        **{key: config[key] for key in ("learning_rate", "gamma", "gae_lambda", "seed")},
    }
    if config["network"] == "impala":
        settings["policy_kwargs"] = {"features_extractor_class": Impala, "net_arch": []}
    if config["preset"] == "a2c":
        agent = A2C(**settings)
    else:
        sizes = {"batch_size": config["minibatch_size"], "n_epochs": config["epochs"]}
        agent = PPO(
            **settings, **sizes, clip_range=config["clip"], clip_range_vf=config["value_clip"]
        )
    learn = agent.train

    def train() -> None:
        learn()
        meter.tick(agent.num_timesteps)

    agent.train, agent.collect_rollouts = train, meter.timed("collecting", agent.collect_rollouts)
    agent.learn(config["total_steps"], log_interval=None)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))

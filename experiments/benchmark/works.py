"""The work that is timed. A peer gets the very settings that jaxcade resolves."""

from typing import NamedTuple

SB3, TIANSHOU, REJAX = "stable_baselines3", "tianshou", "rejax"
ATARI, ENDLESS = "env=Qbert", "total_steps=1e9"
REPLAY = "learning_starts=256 replay_capacity=1e5"
PLAIN = "baseline=standardize entropy_weight=0 normalize_observations=false"  # As Tianshou's is.
MINATAR = (  # With rejax's networks and optimiser.
    "env=minatar:Breakout separate_critic=true hidden=[128] normalize_observations=false "
    "optimizer=adam num_envs=64 rollout_steps=32 epochs=2 minibatch_size=256"
)


class Work(NamedTuple):
    command: str  # The algorithm, then its overrides.
    peer: str | None = None
    warm_start: bool = False  # Also time a second start, with the compiled code in the cache.
    seeds: int = 1  # More are one sweep, whose steps are summed.
    whole: bool = False  # Time `total_steps` from the command to its end, with an empty cache.


WORKS = {
    "ppo-atari": Work(f"ppo {ATARI}", SB3, warm_start=True),
    "ppo-atari-256": Work(f"ppo {ATARI} num_envs=256 rollout_steps=4", SB3),
    "ppo-atari-impala": Work(f"ppo {ATARI} network=impala rollout_steps=32 epochs=2", SB3),
    "ppo-atari-scan": Work(f"ppo {ATARI} xla_rollout=true"),
    "ppo-atari-fast": Work(f"ppo {ATARI} preset=fast"),
    "ppo-atari-throughput": Work(f"ppo {ATARI} preset=throughput", SB3),
    "a2c-atari": Work(f"ppo {ATARI} preset=a2c", SB3),
    "ppg-atari": Work(f"ppg {ATARI}", warm_start=True),
    "rainbow-atari": Work(f"rainbow {ATARI} {REPLAY}", TIANSHOU, warm_start=True),
    "reinforce-atari": Work(f"reinforce {ATARI} {PLAIN} episodes_per_update=8", TIANSHOU),
    "ppo-cartpole": Work("ppo env=CartPole", SB3, warm_start=True),
    "ppo-cartpole-256": Work("ppo env=CartPole num_envs=256 minibatch_size=4096", SB3),
    "ppo-cartpole-host": Work("ppo env=CartPole xla_rollout=false"),
    "a2c-cartpole": Work("ppo env=CartPole preset=a2c", SB3),
    "reinforce-cartpole": Work(f"reinforce env=CartPole {PLAIN}", TIANSHOU),
    "ppg-cartpole": Work("ppg env=CartPole"),
    "rainbow-cartpole": Work(f"rainbow env=CartPole {REPLAY}"),
    "ddpg-pendulum": Work(f"ddpg env=Pendulum {REPLAY}"),
    "ppo-cartpole-jax": Work("ppo env=jax:CartPole", REJAX),
    "ppo-cartpole-jax-sweep": Work("ppo env=jax:CartPole", REJAX, seeds=32, whole=True),
    "ppo-minatar": Work(f"ppo {MINATAR}", REJAX),
    "ppo-minatar-8": Work(f"ppo {MINATAR}", REJAX, seeds=8),
}

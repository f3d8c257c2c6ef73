# Defaults by family of env, laid over those of `Config` in algos/rainbow.py.
atari:
  eval: {greedy: true}

classic: &classic
  network: mlp
  hidden: [64, 64]
  normalize_observations: true
  support: null
  total_steps: 200_000
  num_envs: 8
  rollout_steps: 2
  replay_capacity: 200_000
  learning_starts: 2000
  steps_per_update: 8
  batch_size: 64
  learning_rate: 1e-3
  max_grad_norm: 10
  target_every_steps: 1000
  epsilon_steps: 40_000
  eval: {episodes: 20, every_steps: 50_000, greedy: true}

# Defaults by family of env, laid over those of `Config` in algos/selfplay.py.
board:
  eval: {episodes: 512, every_steps: 1_000_000, greedy: true}
  log: {every_steps: 50_000}

football_match:
  env_options: {shaping: 1.0}
  total_steps: 1_000_000
  num_envs: 16
  rollout_steps: 64
  network: teams
  hidden: [256]
  lstm: 256
  gamma: 0.995
  gae_lambda: 0.95
  epochs: 3
  minibatch_size: 256
  learning_rate: 1e-3
  entropy_weight: 0.005
  payoff_decay: 0.99
  snapshot_every_steps: 100_000
  eval: {episodes: 16, every_steps: 250_000, video: true}

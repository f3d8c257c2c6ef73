# Defaults by family of env, laid over those of `Config` in algos/selfplay.py.
board:
  eval: {episodes: 512, every_steps: 2_000_000, greedy: true}
  log: {every_steps: 50_000}

football_match:
  env_options: {shaping: 1.0, frame_skip: 4}  # One step of the engine changes too little.
  total_steps: 200_000
  num_envs: 16
  rollout_steps: 32
  network: teams
  hidden: [256]
  lstm: 256
  separate_critic: true
  gamma: 0.98  # 0.995 for each step of the engine.
  gae_lambda: 0.85
  epochs: 3
  minibatch_size: 128
  learning_rate: 1e-3
  entropy_weight: 0.02
  payoff_decay: 0.99
  snapshot_every_steps: 20_000
  eval: {episodes: 16, every_steps: 100_000, video: true}

# Defaults by family of env, laid over those of `Config` in algos/rainbow.py.
atari:
  act_ahead: true
  eval: {greedy: true, video: true}

toy_text: &small
  network: mlp
  hidden: [64, 64]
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

classic:
  <<: *small
  normalize_observations: true
  n_steps: 8
  learning_rate: 1.5e-3
  anneal: true
  target_every_steps: 500
  noise_steps: 800  # Jitter alone may never reach a distant goal.
  epsilon_with_noise: true  # Once the agent never fails, this keeps failures in the replay.
  epsilon_start: 0.1
  epsilon_end: 0.1

box2d:
  <<: *small
  normalize_observations: true
  hidden: [128, 128]
  total_steps: 500_000
  learning_rate: 5e-4

pixels: &pixels
  support: null
  total_steps: 1_000_000
  replay_capacity: 100_000
  learning_starts: 2000
  target_every_steps: 2000
  width: 0.5
  learning_rate: 2.5e-4
  eval: {greedy: true}

football: *pixels

procgen:
  <<: *pixels
  total_steps: 25_000_000
  replay_capacity: 500_000
  eval: {episodes: 64, every_steps: 1_000_000, greedy: true}

grid: &grid
  <<: *pixels
  width: 1
  num_envs: 32
  steps_per_update: 32
  batch_size: 128
  learning_rate: 1e-3

minatar: *grid

minigrid: *small

board:
  <<: *small
  hidden: [256, 256]
  support: [-1, 1]
  learning_rate: 5e-4

# Defaults by family of env, laid over those of `Config` in algos/pqn.py.
atari:
  eval: {every_steps: 2_000_000, video: true}
  log: {every_steps: 16_384}

box2d: &vectors
  network: mlp
  hidden: [128, 128]
  normalize_observations: true
  normalize_rewards: true
  total_steps: 2_000_000
  num_envs: 16
  rollout_steps: 32
  epochs: 4
  learning_rate: 1e-3
  anneal: true
  q_lambda: 0.9
  epsilon_end: 0.05
  epsilon_fraction: 0.2
  eval: {episodes: 20, every_steps: 100_000, greedy: true}
  log: {every_steps: 10_000}

toy_text: &toy_text
  <<: *vectors
  normalize_observations: false
  total_steps: 500_000
  q_lambda: 0.65
  eval: {episodes: 200, every_steps: 100_000, greedy: true}

classic:
  <<: *vectors
  total_steps: 300_000
  rollout_steps: 64
  epochs: 6
  minibatch_size: 256
  learning_rate: 1.5e-3
  q_lambda: 0.95
  epsilon_end: 0.25  # An agent that never fails in training forgets how to recover.

board:
  <<: *toy_text
  hidden: [256, 256]
  normalize_rewards: false
  total_steps: 2_000_000
  num_envs: 64

pixels: &pixels
  total_steps: 1_000_000
  num_envs: 16
  width: 0.5
  normalize_observations: true
  normalize_rewards: true
  anneal: true
  epsilon_end: 0.01

football: *pixels

football_match:
  <<: *pixels
  network: teams
  width: 1
  normalize_observations: false

procgen:
  total_steps: 25_000_000
  eval: {episodes: 64, every_steps: 1_000_000}

grid: &grid
  normalize_observations: true
  total_steps: 5_000_000
  num_envs: 128
  minibatch_size: 1024
  optimizer: muon
  learning_rate: 3e-3
  anneal: true
  q_lambda: 0.8
  epsilon_end: 0.005
  eval: {episodes: 64, every_steps: 1_000_000, greedy: true}
  log: {every_steps: 50_000}

minatar: *grid

minigrid:
  <<: *vectors
  normalize_observations: false
  total_steps: 300_000

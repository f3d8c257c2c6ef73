# Defaults by family of env, laid over those of `Config` in algos/ppo.py.
atari:
  eval: {video: true}

classic: &classic
  network: mlp
  activation: tanh
  separate_critic: true
  normalize_observations: true
  normalize_rewards: true
  total_steps: 500_000
  num_envs: 16
  rollout_steps: 64
  minibatch_size: 256
  learning_rate: 2e-3
  clip: 0.2
  value_clip: null
  eval: {episodes: 20, every_steps: 100_000, greedy: true}
  log: {every_steps: 10_000}

toy_text:
  <<: *classic
  normalize_observations: false
  normalize_advantages: false  # It would blow small penalties up, and end all exploring.
  gae_lambda: 0.8
  eval: {episodes: 200, every_steps: 100_000, greedy: true}

box2d:
  <<: *classic
  total_steps: 2_000_000
  gamma: 0.995
  learning_rate: 1e-3
  entropy_weight: 0.003

mujoco:
  <<: *classic
  total_steps: 1_000_000
  rollout_steps: 128
  epochs: 10
  minibatch_size: 64
  learning_rate: 3e-4
  entropy_weight: 0

pixels: &pixels
  total_steps: 1_000_000
  num_envs: 16
  rollout_steps: 64
  width: 0.5
  normalize_observations: true
  normalize_rewards: true
  minibatch_size: 128
  learning_rate: 5e-4
  clip: 0.2
  value_clip: null

football:
  <<: *pixels
  gamma: 0.995
  entropy_weight: 0.003

board: # Against a fixed opponent. algos/selfplay.py trains in a league.
  <<: *classic
  hidden: [256, 256]
  activation: relu
  separate_critic: false
  normalize_observations: false
  normalize_rewards: false
  total_steps: 2_000_000
  num_envs: 64
  learning_rate: 1e-3
  eval: {episodes: 512, every_steps: 500_000, greedy: true}

football_match:
  <<: *pixels
  network: teams
  width: 1
  normalize_observations: false
  gamma: 0.995
  entropy_weight: 0.003

procgen:  # Cobbe et al., 2019, for the easy levels.
  network: impala
  total_steps: 25_000_000
  num_envs: 64
  rollout_steps: 256
  epochs: 3
  minibatch_size: 2048
  gamma: 0.999
  normalize_rewards: true
  learning_rate: 5e-4
  anneal: false
  clip: 0.2
  value_clip: 0.2
  eval: {episodes: 64, every_steps: 1_000_000}

grid: &grid
  total_steps: 5_000_000
  num_envs: 64
  rollout_steps: 32
  epochs: 2
  minibatch_size: 256
  layer_norm: true
  normalize_rewards: true
  learning_rate: 2e-3
  gae_lambda: 0.9
  clip: 0.2
  value_clip: null
  eval: {episodes: 64, every_steps: 1_000_000}
  log: {every_steps: 50_000}

minatar:
  <<: *grid
  num_envs: 128
  rollout_steps: 128
  epochs: 3
  minibatch_size: 1024
  hidden: [64, 64, 64]
  layer_norm: false
  normalize_observations: true
  optimizer: muon
  learning_rate: 3e-3
  gamma: 0.995
  gae_lambda: 0.8
  entropy_weight: 0.003

minigrid:
  <<: *classic
  hidden: [128]
  activation: relu
  normalize_observations: false
  total_steps: 100_000
  rollout_steps: 32
  minibatch_size: 128
  learning_rate: 1e-3
  separate_critic: false
  eval: {episodes: 32, every_steps: 100_000}

# Defaults by family of env, laid over those of `Config` in algos/ppg.py.
atari:
  env_options: {img_height: 70, img_width: 80}
  network: patches
  width: 1.5
  layer_norm: dense
  frame_differences: true
  eval: {video: true}

classic: &classic
  network: mlp
  width: 1
  activation: tanh
  separate_critic: true
  total_steps: 300_000
  num_envs: 16
  rollout_steps: 64
  optimizer: adam
  learning_rate: 2e-3
  gae_lambda: 0.95
  epochs: 4
  minibatch_size: 256
  value_epochs: 4
  value_minibatch_size: 256
  phase_rollouts: 8
  aux_epochs: 2
  aux_minibatch_size: 512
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

pixels: &one_network
  width: 0.5
  separate_critic: false
  total_steps: 1_000_000
  num_envs: 16
  rollout_steps: 64
  learning_rate: 1e-3
  aux_epochs: 2

football:
  <<: *one_network
  gamma: 0.995
  gae_lambda: 0.95
  entropy_weight: 0.003

board:
  <<: *classic
  hidden: [256, 256]
  normalize_observations: false
  total_steps: 2_000_000
  learning_rate: 1e-3

football_match:
  <<: *one_network
  network: teams
  width: 1
  normalize_observations: false
  gamma: 0.995

procgen:  # Cobbe et al., 2020, with one of their four workers.
  network: impala
  width: 1
  separate_critic: true
  normalize_observations: false
  total_steps: 25_000_000
  num_envs: 64
  rollout_steps: 256
  gamma: 0.999
  gae_lambda: 0.95
  optimizer: adam
  learning_rate: 5e-4
  anneal: false
  max_grad_norm: null
  epochs: 1
  minibatch_size: 2048
  value_epochs: 1
  value_minibatch_size: 2048
  phase_rollouts: 32
  aux_epochs: 6
  aux_minibatch_size: 1024
  eval: {episodes: 64, every_steps: 1_000_000}

grid: &grid
  <<: *one_network
  width: 1
  normalize_observations: false
  total_steps: 5_000_000
  num_envs: 64
  rollout_steps: 32
  eval: {episodes: 64, every_steps: 1_000_000}
  log: {every_steps: 50_000}

minatar: *grid

minigrid:
  <<: *classic
  hidden: [128]
  activation: relu
  normalize_observations: false
  learning_rate: 1e-3
  eval: {episodes: 32, every_steps: 100_000}

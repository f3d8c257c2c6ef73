# Defaults by family of env, laid over those of `Config` in algos/reinforce.py.
atari:
  eval: {video: true}

classic: &classic
  network: mlp
  activation: tanh
  normalize_observations: true
  total_steps: 1_000_000
  num_envs: 16
  learning_rate: 3e-3
  baseline: learned
  bootstrap: true  # Or a time limit looks like a goal, and hides the rare real one.
  eval: {episodes: 20, every_steps: 200_000, greedy: true}
  log: {every_steps: 10_000}

toy_text:
  <<: *classic
  normalize_observations: false

box2d: &long
  <<: *classic
  total_steps: 5_000_000

mujoco: *long

board:
  <<: *long
  normalize_observations: false

football_match:
  network: teams

pixels: &pixels
  width: 0.5
  normalize_observations: true

football: *pixels

procgen: *pixels

grid: &grid
  total_steps: 5_000_000
  num_envs: 16
  learning_rate: 3e-3
  baseline: learned

minatar: *grid

minigrid:
  <<: *classic
  normalize_observations: false

# Defaults by family of env, laid over those of `Config` in algos/ddpg.py.
mujoco: &mujoco
  eval: {every_steps: 50_000, greedy: true}

classic: &classic
  hidden: [128, 128]
  total_steps: 40_000
  learning_starts: 2000
  batch_size: 128
  learning_rate: 1e-3
  eval: {episodes: 20, every_steps: 10_000, greedy: true}

toy_text: *classic

box2d: *mujoco

pixels:
  <<: *mujoco
  network: nature
  width: 0.5
  hidden: [512, 512]
  normalize_observations: true
  replay_capacity: 100_000
  learning_starts: 2000
  steps_per_update: 4
  batch_size: 64
  learning_rate: 1e-4

grid:
  <<: *classic
  network: grid

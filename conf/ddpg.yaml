# Defaults by family of env, laid over those of `Config` in algos/ddpg.py.
mujoco:
  eval: {every_steps: 50_000, greedy: true}

classic: &classic
  hidden: [128, 128]
  total_steps: 40_000
  learning_starts: 2000
  batch_size: 128
  learning_rate: 1e-3
  eval: {episodes: 20, every_steps: 10_000, greedy: true}

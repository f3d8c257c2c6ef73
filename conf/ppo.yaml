# Defaults by family of env, laid over those of `Config` in algos/ppo.py.
atari: {}

classic: &classic
  network: mlp
  activation: tanh
  separate_critic: true
  normalize_observations: true
  normalize_rewards: true
  total_steps: 200_000
  num_envs: 16
  rollout_steps: 64
  minibatch_size: 128
  learning_rate: 1e-3
  clip: 0.2
  value_clip: null
  eval: {episodes: 20, every_steps: 50_000, greedy: true}

toy_text:
  <<: *classic
  normalize_observations: false

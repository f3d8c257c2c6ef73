# Defaults by family of env, laid over those of `Config` in algos/ppg.py.
atari: {}

classic: &classic
  network: mlp
  width: 1
  activation: tanh
  separate_critic: true
  total_steps: 200_000
  learning_rate: 1e-3
  epochs: 4
  value_epochs: 4
  aux_minibatch_size: 512
  eval: {episodes: 20, every_steps: 50_000, greedy: true}

toy_text:
  <<: *classic
  normalize_observations: false

# One recipe for all games, which ends within half an hour on one core.
families: [atari]
total_steps: 1_600_000
num_envs: 32
rollout_steps: 16
env_options:
  img_height: 70
  img_width: 80
  reward_clip: false
reward_exponent: 0.5
network: patches
layer_norm: dense
normalize_observations: true
frame_differences: true
normalize_rewards: true
epochs: 2
minibatch_size: 256
optimizer: muon
optimizer_eps: 1e-5
learning_rate: 2e-3
anneal: true
q_lambda: 0.8
epsilon_end: 0.01
epsilon_fraction: 0.05

# One recipe for all games, which ends within half an hour on one core.
families: [atari]
total_steps: 2_000_000
num_envs: 32
rollout_steps: 32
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
learning_rate: 3e-3
anneal: true
q_lambda: 0.8
dueling: true
munchausen: 0.98
munchausen_temperature: 0.15
epsilon_end: 0  # The softmax explores.
epsilon_fraction: 0.005

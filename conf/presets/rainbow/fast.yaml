# One recipe for all games, which ends within half an hour on one core.
families: [atari]
total_steps: 1_200_000
num_envs: 32
rollout_steps: 4
overlap: 1  # A second core can then emulate during the updates.
env_options:
  img_height: 70
  img_width: 80
  reward_clip: false
reward_exponent: 0.5
network: patches
layer_norm: dense
normalize_observations: true
frame_differences: true
replay_capacity: 400_000
learning_starts: 4000
steps_per_update: 64
batch_size: 128
n_steps: 5
target_every_steps: 1024
optimizer: muon
optimizer_eps: 1e-6
learning_rate: 2e-3
anneal: true
double: false
atoms: 31
support: null
noisy: false
epsilon_steps: 60_000

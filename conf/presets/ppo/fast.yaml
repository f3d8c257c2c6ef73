# One recipe for all games, which ends within half an hour on one core.
families: [atari]
total_steps: 1_600_000
num_envs: 32
rollout_steps: 32
env_options:
  img_height: 70  # A third and a half of the screen's sides, which EnvPool shrinks to fastest.
  img_width: 80
  reward_clip: false
network: patches
layer_norm: dense
normalize_observations: true
frame_differences: true
reward_exponent: 0.5
normalize_rewards: true
epochs: 2
minibatch_size: 256
optimizer: muon
learning_rate: 4e-3
gae_lambda: 0.8
value_weight: 5  # The value error teaches the shared torso more than the noisy policy gradient.
clip: 0.2
value_clip: null

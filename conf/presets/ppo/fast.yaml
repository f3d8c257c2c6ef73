# The shortest time to a good score on a few cores: one recipe for all games.
families: [atari]
total_steps: 1_000_000
num_envs: 16
rollout_steps: 64
width: 0.5
normalize_observations: true
normalize_rewards: true
epochs: 3
minibatch_size: 256
optimizer: muon
learning_rate: 1e-3
gae_lambda: 0.8
value_weight: 5  # The value error teaches the shared torso more than the noisy policy gradient.
clip: 0.2
value_clip: null

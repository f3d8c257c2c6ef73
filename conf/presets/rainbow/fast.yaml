# The shortest time to a good score on a few cores: one recipe for all games.
families: [atari]
total_steps: 1_000_000
num_envs: 16
rollout_steps: 2
width: 0.5
normalize_observations: true
replay_capacity: 250_000
learning_starts: 4000
steps_per_update: 32
batch_size: 128
n_steps: 5
target_every_steps: 2000
optimizer: muon
optimizer_eps: 1e-6
learning_rate: 5e-4
noisy: false
epsilon_steps: 30_000

# Data-efficient Rainbow (van Hasselt et al., 2019).
families: [atari]
total_steps: 100_000
num_envs: 1
learning_starts: 1600
steps_per_update: 1
n_steps: 20
target_every_steps: 2000
learning_rate: 1e-4
max_grad_norm: 10
network: efficient
noise_sigma: 0.1
eval: {episodes: 32, every_steps: 0}

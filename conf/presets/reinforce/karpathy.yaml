# Andrej Karpathy's "Pong from Pixels". `running_return` in the metrics is his running mean.
families: [atari]
env_options: {karpathy: true}
network: mlp
hidden: [200]
normalize_observations: false
num_envs: 10
episodes_per_update: 10
restart_at_reward: true
memory_steps: 8192
baseline: standardize
entropy_weight: 0
optimizer: rmsprop
optimizer_eps: 1e-8
learning_rate: 1e-3
anneal: false

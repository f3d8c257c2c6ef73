# For a GPU with 16 or more cores, where the emulators are the limit and must never wait.
families: [atari]
num_envs: 256  # Enough for one group to step through a whole minibatch of learning.
rollout_steps: 16
env_groups: 2
overlap: 1
dtype: bfloat16
normalize_observations: true
normalize_rewards: true
epochs: 3
minibatch_size: 512
optimizer: muon
learning_rate: 7e-4
gae_lambda: 0.9
clip: 0.2
value_clip: null
eval: {every_steps: 2_000_000}
log: {every_steps: 16_384}

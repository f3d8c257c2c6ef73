# A2C (Mnih et al., 2016, synchronous). With one step on each rollout the ratio is 1, so PPO's
# clipping never acts and its surrogate has A2C's gradient.
num_envs: 16
rollout_steps: 5
epochs: 1
minibatch_size: null
optimizer: rmsprop
learning_rate: 7e-4
gae_lambda: 1
normalize_advantages: false
value_clip: null

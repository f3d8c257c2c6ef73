# DI-engine's SpaceInvaders settings, on the paper's algorithm.
families: [atari]
num_envs: 16
rollout_steps: 64
env_options: {img_height: 84, img_width: 84}
network: nature
width: 1
layer_norm: false
frame_differences: false
hidden: [128]
separate_critic: true
normalize_observations: false
normalize_rewards: false
normalize_advantages: false
optimizer: adam
learning_rate: 1e-4
gae_lambda: 0.95
anneal: false
clip: 0.1
entropy_weight: 0.03
epochs: 3  # 24 updates of 128.
minibatch_size: 128
value_epochs: 3
value_minibatch_size: 128
phase_rollouts: 5  # The first rollout that ends 100 updates or more after the last phase.
aux_epochs: 6
aux_minibatch_size: 128
clone_weight: 1
eval: {episodes: 8, greedy: true}

env: minatar:SpaceInvaders
env_options:
  sticky_action_prob: 0.1
  use_minimal_action_set: true
  max_episode_steps: null
preset: null
seed: 3
total_steps: 5000000
num_envs: 128
rollout_steps: 128
env_groups: 1
collectors: 0
overlap: 0
act_ahead: false
gamma: 0.995
init_from: null
network: grid
width: 1.0
hidden:
- 64
- 64
- 64
activation: relu
layer_norm: false
spectral_norm: false
pool_to: null
normalize_observations: true
dtype: float32
name: null
tags: []
stop_step: null
stop_return: null
runs_root: runs
run_dir: null
resume: auto
deterministic: false
xla_rollout: null
jobs_at_once: 1
devices: 1
ray_address: null
distributed:
  processes: 1
  process_id: 0
  coordinator: null
eval:
  episodes: 64
  every_steps: 1000000
  greedy: false
  video: false
checkpoint:
  every_seconds: 120.0
  keep_every_steps: 0
log:
  every_steps: 50000
  tensorboard: false
wandb:
  mode: disabled
  project: jaxcade
  entity: null
epochs: 3
minibatch_size: 1024
learning_rate: 0.003
anneal: true
optimizer: muon
optimizer_eps: 1.0e-05
max_grad_norm: 0.5
gae_lambda: 0.8
clip: 0.2
value_clip: null
value_weight: 0.5
entropy_weight: 0.003
target_kl: null
normalize_advantages: true
normalize_rewards: true
separate_critic: false
lstm: 0
sequence_steps: 16

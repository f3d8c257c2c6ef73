env: CartPole
env_options:
  max_episode_steps: 500
preset: null
seed: 0
total_steps: 512
num_envs: 2
rollout_steps: 16
env_groups: 1
collectors: 0
overlap: 0
gamma: 0.99
init_from: null
network: mlp
width: 1.0
hidden:
- 8
activation: tanh
layer_norm: false
spectral_norm: false
pool_to: null
normalize_observations: true
dtype: float32
stop_step: 256
stop_return: null
runs_root: runs
run_dir: run
resume: null
deterministic: false
xla_rollout: false
jobs_at_once: null
devices: 1
ray_address: null
distributed:
  processes: 1
  process_id: 0
  coordinator: null
eval:
  episodes: 2
  every_steps: 100000
  greedy: true
  video: false
checkpoint:
  every_seconds: 120.0
log:
  every_steps: 128
  tensorboard: false
wandb:
  mode: disabled
  project: jaxcade
  entity: null
epochs: 2
minibatch_size: 16
learning_rate: 0.002
anneal: true
optimizer: adam
optimizer_eps: 1.0e-05
max_grad_norm: 0.5
gae_lambda: 0.95
clip: 0.2
value_clip: null
value_weight: 0.5
entropy_weight: 0.01
target_kl: null
normalize_advantages: true
normalize_rewards: true
separate_critic: true
lstm: 0
sequence_steps: 16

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
activation: relu
layer_norm: true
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
learning_rate: 0.001
anneal: true
optimizer: radam
optimizer_eps: 1.0e-08
max_grad_norm: 10.0
q_lambda: 0.9
normalize_rewards: true
epsilon_start: 1.0
epsilon_end: 0.05
epsilon_fraction: 0.2

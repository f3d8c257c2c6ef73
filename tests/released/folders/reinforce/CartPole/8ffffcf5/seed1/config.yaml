env: CartPole
env_options:
  max_episode_steps: 500
preset: null
seed: 1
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
normalize_observations: true
dtype: float32
stop_step: null
stop_return: null
runs_root: runs
run_dir: null
resume: auto
deterministic: false
xla_rollout: false
devices: 1
ray_address: null
distributed:
  processes: 1
  process_id: 0
  coordinator: null
eval:
  episodes: 2
  every_steps: 200000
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
episodes_per_update: 2
baseline: learned
entropy_weight: 0.01
learning_rate: 0.003
anneal: true
optimizer: adam
optimizer_eps: 1.0e-05
max_grad_norm: null
restart_at_reward: false
memory_steps: null

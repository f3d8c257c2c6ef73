env: Pendulum
env_options:
  max_episode_steps: 200
preset: null
seed: 1
total_steps: 512
num_envs: 2
rollout_steps: 2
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
normalize_observations: false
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
  every_steps: 10000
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
replay_capacity: 100
learning_starts: 32
steps_per_update: 4.0
batch_size: 8
n_steps: 1
learning_rate: 0.001
tau: 0.005
exploration_noise: 0.1

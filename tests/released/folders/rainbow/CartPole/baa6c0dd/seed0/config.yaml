env: CartPole
env_options:
  max_episode_steps: 500
preset: null
seed: 0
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
normalize_observations: true
dtype: float32
stop_step: 256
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
  every_steps: 50000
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
steps_per_update: 8.0
batch_size: 8
n_steps: 3
learning_rate: 0.001
optimizer: adam
optimizer_eps: 0.00015
max_grad_norm: 10.0
target_every_steps: 64
tau: null
double: true
dueling: true
noisy: true
noise_sigma: 0.5
distributional: true
atoms: 51
support: null
prioritized: true
priority_exponent: 0.5
importance_exponent: 0.4
epsilon_start: 1.0
epsilon_end: 0.01
epsilon_steps: 40000
epsilon_decay: linear
epsilon_greedy: 0.001

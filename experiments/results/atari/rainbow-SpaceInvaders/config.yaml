env: SpaceInvaders
env_options:
  max_episode_steps: 27000
  repeat_action_probability: 0.0
  episodic_life: true
  reward_clip: true
  noop_max: 30
  use_fire_reset: true
  frame_skip: 4
  stack_num: 4
  full_action_space: false
  img_height: 84
  img_width: 84
  gray_scale: true
preset: null
seed: 0
total_steps: 10000000
num_envs: 4
rollout_steps: 1
env_groups: 1
collectors: 0
overlap: 0
gamma: 0.99
init_from: null
network: nature
width: 1.0
hidden:
- 512
activation: relu
normalize_observations: false
dtype: float32
stop_step: 250000
stop_return: null
runs_root: runs
run_dir: null
resume: auto
deterministic: false
xla_rollout: null
devices: 1
ray_address: null
distributed:
  processes: 1
  process_id: 0
  coordinator: null
eval:
  episodes: 10
  every_steps: 250000
  greedy: true
  video: true
checkpoint:
  every_seconds: 120.0
log:
  every_steps: 4096
  tensorboard: true
wandb:
  mode: offline
  project: jaxcade
  entity: null
replay_capacity: 1000000
learning_starts: 20000
steps_per_update: 4.0
batch_size: 32
n_steps: 3
learning_rate: 6.25e-05
optimizer: adam
optimizer_eps: 0.00015
max_grad_norm: null
target_every_steps: 8000
tau: null
double: true
dueling: true
noisy: true
noise_sigma: 0.5
distributional: true
atoms: 51
support:
- -10.0
- 10.0
prioritized: true
priority_exponent: 0.5
importance_exponent: 0.4
epsilon_start: 1.0
epsilon_end: 0.01
epsilon_steps: 62500
epsilon_decay: linear
epsilon_greedy: 0.001

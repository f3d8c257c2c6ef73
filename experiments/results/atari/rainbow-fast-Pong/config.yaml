env: Pong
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
preset: fast
seed: 0
total_steps: 1000000
num_envs: 16
rollout_steps: 2
env_groups: 1
collectors: 0
overlap: 0
gamma: 0.99
init_from: null
network: nature
width: 0.5
hidden:
- 512
activation: relu
normalize_observations: true
dtype: float32
stop_step: 500000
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
replay_capacity: 250000
learning_starts: 4000
steps_per_update: 32.0
batch_size: 128
n_steps: 5
learning_rate: 0.0005
optimizer: muon
optimizer_eps: 1.0e-06
max_grad_norm: null
target_every_steps: 2000
tau: null
double: true
dueling: true
noisy: false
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
epsilon_steps: 30000
epsilon_decay: linear
epsilon_greedy: 0.001

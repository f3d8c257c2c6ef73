env: Pong
env_options:
  max_episode_steps: 27000
  repeat_action_probability: 0.0
  episodic_life: true
  reward_clip: true
  noop_max: 30
  use_fire_reset: true
  frame_skip: 4
  stack_num: 1
  full_action_space: false
  img_height: 210
  img_width: 160
  gray_scale: true
  karpathy: true
preset: karpathy
seed: 0
total_steps: 10000000
num_envs: 10
rollout_steps: 32
env_groups: 1
overlap: false
gamma: 0.99
init_from: null
network: mlp
width: 1.0
hidden:
- 200
activation: relu
normalize_observations: false
dtype: float32
stop_step: 5000000
stop_return: null
runs_root: runs
run_dir: null
resume: auto
deterministic: false
xla_rollout: null
devices: 1
distributed:
  processes: 1
  process_id: 0
  coordinator: null
eval:
  episodes: 10
  every_steps: 250000
  greedy: false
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
episodes_per_update: 10
baseline: standardize
entropy_weight: 0.0
learning_rate: 0.001
anneal: false
optimizer: rmsprop
optimizer_eps: 1.0e-08
max_grad_norm: null
restart_at_reward: true
memory_steps: 8192

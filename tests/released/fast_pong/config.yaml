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
rollout_steps: 64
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
stop_step: 1024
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
  episodes: 0
  every_steps: 250000
  greedy: false
  video: true
checkpoint:
  every_seconds: 120.0
log:
  every_steps: 4096
  tensorboard: true
wandb:
  mode: disabled
  project: jaxcade
  entity: null
epochs: 3
minibatch_size: 256
learning_rate: 0.001
anneal: true
optimizer: muon
optimizer_eps: 1.0e-05
max_grad_norm: 0.5
gae_lambda: 0.8
clip: 0.2
value_clip: null
value_weight: 5.0
entropy_weight: 0.01
target_kl: null
normalize_advantages: true
normalize_rewards: true
separate_critic: false
lstm: 0
sequence_steps: 16

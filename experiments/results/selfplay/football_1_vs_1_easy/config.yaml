env: football:1_vs_1_easy
env_options:
  opponent: bot
  frame_skip: 4
  shaping: 1.0
  replays: null
preset: null
seed: 0
total_steps: 200000
num_envs: 16
rollout_steps: 32
env_groups: 1
collectors: 0
overlap: 0
gamma: 0.98
init_from: null
network: teams
width: 1.0
hidden:
- 256
activation: relu
normalize_observations: false
dtype: float32
stop_step: null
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
  episodes: 16
  every_steps: 100000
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
epochs: 3
minibatch_size: 128
learning_rate: 0.001
anneal: true
optimizer: muon
optimizer_eps: 1.0e-05
max_grad_norm: 0.5
gae_lambda: 0.85
clip: 0.2
value_clip: null
value_weight: 2.0
entropy_weight: 0.02
target_kl: null
normalize_advantages: true
normalize_rewards: false
separate_critic: true
lstm: 256
sequence_steps: 16
matches: 4
self_play: 0.5
pfsp_exponent: 2.0
pool_size: 16
payoff_decay: 0.99
snapshot_win_rate: 0.7
snapshot_every_steps: 20000

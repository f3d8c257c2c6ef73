env: ConnectFour
env_options:
  opponent: lookahead
  seat: both
preset: null
seed: 0
total_steps: 10000000
num_envs: 512
rollout_steps: 16
env_groups: 1
collectors: 0
overlap: 0
gamma: 0.99
init_from: null
network: mlp
width: 1.0
hidden:
- 256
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
  episodes: 512
  every_steps: 2000000
  greedy: true
  video: false
checkpoint:
  every_seconds: 120.0
log:
  every_steps: 50000
  tensorboard: true
wandb:
  mode: offline
  project: jaxcade
  entity: null
epochs: 2
minibatch_size: 1024
learning_rate: 0.003
anneal: true
optimizer: muon
optimizer_eps: 1.0e-05
max_grad_norm: 0.5
gae_lambda: 0.8
clip: 0.2
value_clip: null
value_weight: 2.0
entropy_weight: 0.25
target_kl: null
normalize_advantages: true
normalize_rewards: false
separate_critic: false
lstm: 0
sequence_steps: 16
matches: 4
self_play: 0.5
pfsp_exponent: 2.0
pool_size: 16
payoff_decay: 0.9
snapshot_win_rate: 0.7
snapshot_every_steps: 700000

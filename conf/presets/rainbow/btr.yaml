# Beyond the Rainbow (Clark et al., 2025). Outside Atari and Procgen, the torso is the family's own.
quantiles: 8
munchausen: 0.9
double: false
priority_exponent: 0.2
max_grad_norm: 10

only_for:
  atari: &images
    network: impala
    width: 2
    hidden: [256]  # Which the width makes 512.
    spectral_norm: true
    pool_to: 6
    total_steps: 50_000_000
    num_envs: 64
    rollout_steps: 1
    gamma: 0.997
    replay_capacity: 1_048_576
    learning_starts: 200_000
    steps_per_update: 64
    batch_size: 256
    target_every_steps: 32_000  # 500 updates.
    learning_rate: 1e-4
    optimizer_eps: 1.953125e-5  # 0.005 / batch_size.
    epsilon_with_noise: true
    epsilon_steps: 2_000_000
    eval: {every_steps: 1_000_000}
  procgen: *images

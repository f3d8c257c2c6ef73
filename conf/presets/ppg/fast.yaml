# One recipe for all games, which ends within half an hour on one core. It builds on the default.
families: [atari]
total_steps: 1_200_000
env_options: {reward_clip: false}
width: 1
reward_exponent: 0.5
learning_rate: 2.5e-3
gae_lambda: 0.8
entropy_weight: 0.02  # With less, the policy can settle on one action before it sees the game.

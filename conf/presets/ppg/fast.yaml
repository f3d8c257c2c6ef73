# The default recipe, which is tuned for time to score already, annealed over a short run.
families: [atari]
total_steps: 1_000_000

# Rainbow without n-step returns.
n_steps: 1

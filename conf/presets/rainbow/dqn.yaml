# DQN (Mnih et al., 2015), with Adam: all six parts off.
double: false
dueling: false
noisy: false
distributional: false
prioritized: false
n_steps: 1
epsilon_start: 1.0
epsilon_end: 0.01
only_for:
  classic: {learning_rate: 1e-3, target_every_steps: 1000}

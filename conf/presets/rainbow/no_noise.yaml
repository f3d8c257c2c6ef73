# Rainbow without noisy nets.
noisy: false
epsilon_start: 1.0
epsilon_end: 0.01

# Rainbow without noisy nets.
noisy: false

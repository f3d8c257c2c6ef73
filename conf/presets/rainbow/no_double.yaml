# Rainbow without double Q-learning.
double: false

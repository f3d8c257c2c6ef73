"""One file an algorithm, each a Hydra program."""

# Atari-3-Val (Aitchison et al., 2023), for any algorithm. It is for tuning, with seeds from 100.
#   python algos/pqn.py sweep=atari3_val preset=fast
env_options: {protocol: dopamine}
eval: {episodes: 30, every_steps: 0}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      ++seed: 100
      ++env: Assault, MsPacman, YarsRevenge

# Atari-5 (Aitchison et al., 2023), for any algorithm. Report on these games; never tune on them.
#   python algos/pqn.py sweep=atari5 preset=fast
env_options: {protocol: dopamine}
eval: {episodes: 30, every_steps: 0}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      ++seed: range(3)
      ++env: BattleZone, DoubleDunk, NameThisGame, Phoenix, Qbert

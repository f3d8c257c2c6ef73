# Rainbow, Rainbow without each part, and DQN, on the Atari-5 games (Aitchison et al., 2023).
#   python algos/rainbow.py sweep=ablations
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      ++seed: range(3)
      ++env: BattleZone, DoubleDunk, NameThisGame, Phoenix, Qbert
      ++preset: >-
        null, no_double, no_dueling, no_noise, no_distribution, no_multi_step, no_priority, dqn

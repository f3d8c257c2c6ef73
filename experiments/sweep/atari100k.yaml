# The 26 games of Atari-100k (Kaiser et al., 2020).
#   python algos/rainbow.py sweep=atari100k
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      ++seed: range(5)
      ++env: >-
        Alien, Amidar, Assault, Asterix, BankHeist, BattleZone, Boxing, Breakout, ChopperCommand,
        CrazyClimber, DemonAttack, Freeway, Frostbite, Gopher, Hero, Jamesbond, Kangaroo, Krull,
        KungFuMaster, MsPacman, Pong, PrivateEye, Qbert, RoadRunner, Seaquest, UpNDown
      ++preset: atari100k

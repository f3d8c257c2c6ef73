# The 16 games of Procgen, on their easy levels.
#   python algos/ppg.py sweep=procgen
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      ++seed: range(3)
      ++env: >-
        Bigfish, Bossfight, Caveflyer, Chaser, Climber, Coinrun, Dodgeball, Fruitbot, Heist, Jumper,
        Leaper, Maze, Miner, Ninja, Plunder, Starpilot

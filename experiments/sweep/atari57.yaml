# The 57 games of the Atari benchmark, for any algorithm.
#   python algos/ppo.py sweep=atari57
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      ++seed: range(3)
      ++env: >-
        Alien, Amidar, Assault, Asterix, Asteroids, Atlantis, BankHeist, BattleZone, BeamRider,
        Berzerk, Bowling, Boxing, Breakout, Centipede, ChopperCommand, CrazyClimber, Defender,
        DemonAttack, DoubleDunk, Enduro, FishingDerby, Freeway, Frostbite, Gopher, Gravitar, Hero,
        IceHockey, Jamesbond, Kangaroo, Krull, KungFuMaster, MontezumaRevenge, MsPacman,
        NameThisGame, Phoenix, Pitfall, Pong, PrivateEye, Qbert, Riverraid, RoadRunner, Robotank,
        Seaquest, Skiing, Solaris, SpaceInvaders, StarGunner, Surround, Tennis, TimePilot,
        Tutankham, UpNDown, Venture, VideoPinball, WizardOfWor, YarsRevenge, Zaxxon

# The published recipe for a GPU, where the emulators play on while it learns.
families: [atari]
env_groups: 2
overlap: 1

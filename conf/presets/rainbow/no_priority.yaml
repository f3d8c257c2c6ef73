# Rainbow without prioritised replay.
prioritized: false

# Rainbow without its distributional head.
distributional: false

"""Times jaxcade and its peers on the same work: `python -m experiments.benchmark`."""

"""Figures and tables from folders of runs: `python -m experiments.report`."""

"""Figures, tables and statistics from folders of runs."""

from experiments.report.report import Report, make_report

__all__ = ["Report", "make_report"]

"""The error that the command line shows without a traceback."""


class RunError(Exception):
    """A run cannot start or go on. The message names the cause and the remedy."""

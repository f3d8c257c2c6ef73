"""What the algorithms share: configs, rollouts, returns, replay, runs and evaluation."""

from envs import EnvError
from jaxcade.compose import load_config
from jaxcade.errors import RunError
from jaxcade.machine import tune_host
from jaxcade.run import Run, load_run

__all__ = ["EnvError", "Run", "RunError", "load_config", "load_run"]

tune_host()

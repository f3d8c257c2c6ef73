"""An ordinary run of jaxcade, logging included, with a meter around its parts."""

import functools
import importlib
import json
import sys
from typing import Any

import jax

import envs
from jaxcade import load_config, train_sweep
from envs.pool import PoolEnv
from experiments.benchmark.meter import Meter
from jaxcade.collector import scans
from jaxcade.distributed.jobs import JobsTraining
from jaxcade.training import Training


def main(job: dict[str, Any]) -> None:
    name, *overrides = job["command"]
    config, meter = load_config(name, *overrides), Meter(job["seconds"])
    seeds = job["seeds"]
    train = functools.partial(train_sweep, name, *overrides, f"seed=range({seeds})", resume="fresh")
    if job["whole"]:
        train()
        return meter.end(seeds * config.total_steps)
    trainer: Any = Training if seeds == 1 else JobsTraining
    unfinished, record = (meter.timed("logging", f) for f in (trainer.unfinished, trainer.record))
    cycle, learned = getattr(config, "phase_size", 1), False
    compiled = scans(config) or envs.describe(config.env, config.env_options).on_device
    separable = not (config.overlap or compiled or config.env_groups > 1)
    trackers = ["tensorboardX", *["wandb"] * (config.wandb.mode != "disabled")]

    def recording(training: Training, state: Any, metrics: Any, *rest: Any) -> None:
        nonlocal learned
        learned = learned or bool(metrics)
        if separable or not meter.started:  # Or the update counts as the inference that awaits it.
            jax.block_until_ready(state.policy.params)
        record(training, state, metrics, *rest)
        if learned and not meter.started:
            meter.tick(seeds * training.step)
            for library in trackers:  # Or they load during a peer's window.
                importlib.import_module(library)

    def going_on(training: Training) -> bool:
        nonlocal learned
        if learned and training.step % cycle == 0:
            meter.tick(seeds * training.step)
            learned = False
        return unfinished(training)

    trainer.record, trainer.unfinished = recording, going_on
    if separable:
        trainer.collect = meter.timed("collecting", Training.collect)
        PoolEnv.step = meter.timed("emulation", PoolEnv.step)  # type: ignore[method-assign]
    train()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))

"""Copies of the metrics for TensorBoard and W&B. Their failures never cost the run."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from jaxcade.config import RunConfig, experiment_id, to_dict
from jaxcade.logs.progress import say
from jaxcade.runs.folder import Row, label

LONGEST_TAG = 64  # That W&B takes.


class TensorBoard:
    """A row is one event. `SummaryWriter` queues one for each number, at ten times the cost."""

    def __init__(self, config: RunConfig, folder: Path, summary: dict[str, Any]) -> None:
        from tensorboardX.event_file_writer import EventsWriter

        (folder / "tensorboard").mkdir(exist_ok=True)
        self._writer = EventsWriter(str(folder / "tensorboard" / "events"))
        # Hides the events that a killed process wrote past its last checkpoint.
        self._write(step=summary["step"] + 1, session_log={"status": "START"})

    def log(self, row: Row) -> None:
        values = [{"tag": name, "simple_value": x} for name, x in row.items() if name != "step"]
        self._write(step=row["step"], summary={"value": values})

    def close(self, summary: dict[str, Any]) -> None:
        self._writer.close()

    def _write(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._writer.write_event(Event(wall_time=time.time(), **fields))
        self._writer.flush()


class Wandb:
    def __init__(self, config: RunConfig, folder: Path, summary: dict[str, Any]) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        mode = config.wandb.mode
        inherited = "WANDB_SERVICE" in os.environ
        # The command's mode wins over WANDB_MODE, under which W&B would not look for a key.
        wandb.setup(wandb.Settings(mode=mode))
        if not inherited:  # Or jobs started from here would need a service that ends with us.
            os.environ.pop("WANDB_SERVICE", None)
        if mode == "online" and not wandb.login(prompt=False):
            say("W&B has no API key, so it logs offline. Run `wandb login`, then `wandb sync`.")
            mode = "offline"
        algorithm = label(summary["algorithm"], summary["variant"])
        group = f"{summary['name'] or algorithm}-{config.env}-{experiment_id(config)}"
        self._run = wandb.init(
            mode=mode,
            project=config.wandb.project,
            entity=config.wandb.entity,
            dir=folder,
            id=summary["id"],
            resume="allow",  # Offline too, so that a sync joins the parts of a resumed run.
            group=group,
            tags=[tag[:LONGEST_TAG] for tag in summary["tags"]],
            name=f"{group}-{folder.name}",
            config=to_dict(config) | {"algorithm": algorithm},
            reinit="create_new",
            # The system monitor can query a cloud's metadata service.
            settings=wandb.Settings(
                silent=True,
                console="off",
                x_disable_stats=True,
                x_disable_meta=True,
                x_disable_machine_info=True,
                x_save_requirements=False,
            ),
        )
        # W&B's own step cannot go back, as ours does after a kill.
        self._run.define_metric("*", step_metric="step")

    def log(self, row: Row) -> None:
        self._run.log(row)

    def video(self, path: Path, step: int) -> None:
        import wandb

        self._run.log({"step": step, "video": wandb.Video(str(path), format="mp4")})

    def close(self, summary: dict[str, Any]) -> None:
        self._run.summary.update({key: summary[key] for key in ("status", "train_return")})
        self._run.finish(exit_code=int(summary["status"] == "failed"))


class Trackers:
    """They start with the first row and on a thread of their own, as they take seconds to load."""

    def __init__(self, config: RunConfig, folder: Path, summary: dict[str, Any]) -> None:
        wanted = {TensorBoard: config.log.tensorboard, Wandb: config.wandb.mode != "disabled"}
        self._kinds = [kind for kind, on in wanted.items() if on]
        self._open: dict[type, Any] = {}
        self._thread = ThreadPoolExecutor(1, "trackers")
        self._arguments = config, folder, dict(summary)

    def log(self, row: Row) -> None:
        self._each(lambda tracker: tracker.log(row))

    def video(self, path: Path, step: int) -> None:
        self._each(
            lambda tracker: tracker.video(path, step) if isinstance(tracker, Wandb) else None
        )

    def close(self, summary: dict[str, Any]) -> None:
        self._each(lambda tracker: tracker.close(summary))
        self._thread.shutdown()

    def _each(self, action: Callable[[Any], object]) -> None:
        def attempt() -> None:
            for kind in list(self._kinds):
                try:
                    if kind not in self._open:
                        self._open[kind] = kind(*self._arguments)
                    action(self._open[kind])
                except Exception as error:
                    self._kinds.remove(kind)
                    say(f"{kind.__name__} failed, and training goes on without it: {error}")

        self._thread.submit(attempt)

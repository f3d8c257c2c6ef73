"""How an earlier run compares with the one that is asked for."""

import dataclasses
import functools
import json
import sys
from pathlib import Path
from typing import Any

import envs
from jaxcade import RunError
from envs.names import GRIDS, GYMNASIUM
from jaxcade.config import RunConfig, command_of, experiment_id, flatten, learning_settings
from jaxcade.runs.checkpoints import Checkpoints
from jaxcade.runs.folder import accepted, as_typed, label, read_settings, read_summary
from jaxcade.runs.identity import Identity, changed_files, loss_name
from networks.torsos import HIDDEN

FORMAT_1_DEFAULTS = Path(__file__).with_name("format_1_defaults.json")  # Frozen, as those runs are.


class Request:
    """The run that is asked for."""

    def __init__(self, config: RunConfig, identity: Identity, loss: Any = None) -> None:
        self.config, self.identity, self.command = config, identity, command_of(config)
        self.settings = learning_settings(config)
        self.class_defaults = learning_settings(type(config)())
        self.name = label(identity.algorithm, identity.variant)
        # Runs of other versions of a loss from another file have this name, and then their hash.
        borrowed = getattr(loss, "__globals__", None) is not vars(
            sys.modules[type(config).__module__]
        )
        self.loss_label = f"{identity.algorithm}+{loss_name(loss)}" if loss and borrowed else None
        self.loss_has_arguments = bool(getattr(loss, "__closure__", True))  # Or is a partial.
        self.hashes = {
            "source": identity.source,
            "init_weights": identity.init_weights,
            "experiment": experiment_id(config),
        }

    @functools.cached_property
    def format_1_defaults(self) -> dict[str, Any]:
        """Format 1 did not record what was typed, so that is told from the defaults of its day."""
        config, layers = self.config, json.loads(FORMAT_1_DEFAULTS.read_bytes())
        options = {key: x for key, x in config.env_options.items() if key != GRIDS}
        family, preset = envs.describe(config.env, options).family, config.preset or ""
        defaults: dict[str, Any] = layers.get(family, {})
        for layer in ("", f" on {family}", f" preset={preset.lower()}"):
            defaults |= layers.get(config.recipes + layer, {})
        if defaults.get("hidden", ()) is None:
            network = self.command.get("network", defaults["network"])
            defaults["hidden"] = list(HIDDEN.get(network, ()))
        return defaults | {"overlap": defaults.get("overlap") or int(config.collectors > 0)}


class EarlierRun:
    def __init__(self, folder: Path, request: Request) -> None:
        self.folder, self.summary, self._request = folder, read_summary(folder), request
        self.lost_settings = not (folder / "config.yaml").exists()
        self._saved = {} if self.lost_settings else read_settings(folder)
        self.stop_return: float | None = self._saved.get("stop_return")

    @property
    def finished(self) -> bool:
        return self.summary["status"] == "finished"

    @property
    def has_checkpoint(self) -> bool:
        return bool(Checkpoints(self.folder).newest_first())

    @functools.cached_property
    def predated(self) -> dict[str, Any]:
        """The settings that are newer than the run. It has their defaults."""
        defaults = (
            {} if self.lost_settings else self._request.class_defaults | self.summary["predated"]
        )
        return {key: value for key, value in defaults.items() if key not in self._saved}

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """Its learning settings, under today's keys."""
        wanted, command = self._request.settings, self._request.command
        settings = {key: (self.predated | self._saved).get(key, x) for key, x in wanted.items()}
        if (
            not envs.user_module(wanted["env"])
            and not wanted["env"].startswith(GYMNASIUM)
            and not self.lost_settings
        ):
            options = wanted["env_options"].items()
            newer = {key: x for key, x in options if f"env_options.{key}" not in command}
            settings["env_options"] = newer | self.summary["protocol"]
        return settings

    def differences(self) -> dict[str, str]:
        old, new = (dict(flatten(each)) for each in (self.settings, self._request.settings))
        return {
            key: f"{key}={as_typed(old.get(key))} (now {as_typed(new.get(key))})"
            for key in sorted({*old, *new})
            if old.get(key) != new.get(key)
        }

    @property
    def same_settings(self) -> bool:
        """The seed apart. A setting that its user chose, and that is gone, makes it another run."""
        if self.lost_settings:
            return self.summary["experiment"] == self._request.hashes["experiment"]
        fields = {field.name for field in dataclasses.fields(self._request.config)}
        commands = self.summary["commands"] or [{}]
        gone = all({key.partition(".")[0] for key in command} - fields for command in commands)
        return not gone and not self.differences().keys() - {"seed"}

    @property
    def same_command(self) -> bool:
        request = self._request
        if self.summary["commands"] or self.lost_settings:
            return request.command in self.summary["commands"]
        saved, newer = dict(flatten(self.settings)), {*self.predated, f"env_options.{GRIDS}"}
        return self._saved.get("preset") == request.config.preset and all(
            key not in request.command
            and (key in newer or saved.get(key) == request.format_1_defaults.get(key, ...))
            for key in self.differences().keys() - {"seed"}
        )

    def changes(self) -> dict[str, str]:
        """By the key of each hash that the run has not accepted, what has changed."""
        summary, identity = self.summary, self._request.identity
        if summary["files"] is None:
            code = "it has format 1, which kept no source to compare"
        else:
            code = "the code of " + ", ".join(changed_files(summary["files"], identity.digests))
        defaults = [text for key, text in self.differences().items() if key != "seed"]
        texts: dict[str, Any] = {
            "source": code,
            "init_weights": summary["init_weights"] and "the weights of init_from",
            "experiment": defaults and "the defaults, where it has " + ", ".join(defaults),
        }
        return {
            key: texts[key]
            for key, value in self._request.hashes.items()
            if texts[key] and value and value not in accepted(summary, key)
        }

    def require_settings(self) -> None:
        """For a run that was found by its folder."""
        known = self.same_settings or not (self.summary["step"] or self.has_checkpoint)
        if self.lost_settings and not known:
            raise RunError(
                f"{self.folder} has lost its config.yaml, so nothing shows that these settings are "
                "its own. Put the file back, or start a new run with resume=fresh."
            )
        differences = self.differences()
        if self.lost_settings or self.is_to_be_extended:
            return
        longer = self.settings["total_steps"] < self._request.config.total_steps
        if "seed" not in differences and self.is_asked_for:
            return
        if longer and differences.keys() == {"total_steps"}:
            remedy = (
                "Add resume=continue" if self.finished else "Let it finish, and then repeat this"
            )
            raise RunError(
                f"The run in {self.folder} has {differences['total_steps']}. {remedy} to extend it."
            )
        listed = ", ".join(differences.values()) or "a setting that its Config has no more"
        raise RunError(
            f"The run in {self.folder} has {listed}. Restore that, or choose another run_dir."
            + " To extend it, give run_dir, total_steps and resume=continue alone." * longer
        )

    @property
    def is_to_be_extended(self) -> bool:
        config = self._request.config
        named = config.run_dir and Path(config.run_dir).expanduser().resolve() == self.folder
        if not (named and config.resume == "continue" and self.finished) or self.lost_settings:
            return False
        longer = (
            config.total_steps > self.summary["step"] and "total_steps" in self._request.command
        )
        return longer and self.differences().keys() == {"total_steps"}

    @property
    def is_asked_for(self) -> bool:
        return self.same_settings or (self.same_command and "env" not in self.differences())

    @property
    def name(self) -> str:
        return label(self.summary["algorithm"], self.summary["variant"])

    @property
    def same_method(self) -> bool:
        """A run of an edited loss has another name, and needs the user's word or format 1."""
        request = self._request
        if self.name == request.name or self.name.rpartition("-")[0] != request.loss_label:
            return self.name == request.name
        plain = request.config.run_dir or not request.loss_has_arguments
        vouched = request.hashes["source"] in accepted(self.summary, "source")
        return (
            vouched
            or not self.summary["created"]
            or bool(plain and request.config.resume == "continue")
        )

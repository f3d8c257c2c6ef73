"""Compares the settings and code of two runs, or the code of one run with today's."""

import argparse
import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jaxcade
from jaxcade import flatten
from experiments.runs import printable
from jaxcade.launch.command import short_errors
from jaxcade.runs.folder import as_typed, learning_part, read_settings, read_source, read_summary


class Version(NamedTuple):
    name: str
    settings: dict[str, str]
    digests: dict[str, str] | None
    texts: dict[str, str]


def of_run(folder: Path) -> Version:
    summary, config = read_summary(folder), read_settings(folder)
    settings = {key: summary[key] for key in ("algorithm", "variant", "init_weights")}
    settings |= {"preset": config["preset"]} | learning_part(config, summary)
    typed = {key: as_typed(value) for key, value in flatten(settings)}
    return Version(str(folder), typed, summary["files"], read_source(folder))


def of_today(folder: Path, run: Version, trust: bool) -> Version:
    """What the run's command would use now. Its loss, if it had one of its own, is not known."""
    from jaxcade.config import to_dict
    from jaxcade.launch.compose import load_config
    from jaxcade.runs.identity import identify

    config, summary = jaxcade.load_run(folder, trust=trust).config, read_summary(folder)
    files, settings = identify(config).files, run.settings
    if summary["commands"]:
        typed = {
            key: x
            for key, x in summary["commands"][-1].items()
            if key.partition(".")[0] in vars(config)
        }
        typed |= {"env": config.env, "seed": config.seed} | (
            {"network": config.network} if "network" in typed else {}
        )
        now = dict(flatten(to_dict(load_config(type(config), **typed))))
        settings = {key: as_typed(now[key]) if key in now else x for key, x in settings.items()}
    digests = {name: file.digest for name, file in files.items()}
    if summary["variant"]:
        digests = (run.digests or {}) | digests
    return Version("today", settings, digests, {name: file.text for name, file in files.items()})


def differences(old: Version, new: Version) -> Iterator[str]:
    keys = [k for k in old.settings | new.settings if old.settings.get(k) != new.settings.get(k)]
    yield "Settings:" if keys else "The settings are the same."
    for key in keys:
        yield f"  {key}: {old.settings.get(key, '(none)')} -> {new.settings.get(key, '(none)')}"
    if old.digests is None or new.digests is None:
        yield "The code cannot be compared, as a run of format 1 kept no source."
        return
    names = {name: name for name in old.digests | new.digests}
    only = [
        [name for name in a if name not in b]
        for a, b in ((old.digests, new.digests), (new.digests, old.digests))
    ]
    for name in only[0]:  # A copied file is compared with its original.
        text = old.texts.get(name, "").splitlines()
        for other in only[1]:
            alike = difflib.SequenceMatcher(None, text, new.texts.get(other, "").splitlines())
            if other in names and text and alike.ratio() > 0.5:
                names[name] = names.pop(other)
                break
    changed = [(a, b) for a, b in names.items() if old.digests.get(a) != new.digests.get(b)]
    yield "Code:" if changed else "The code is the same, comments and formatting apart."
    for a, b in changed:
        before, after = old.texts.get(a, "").splitlines(), new.texts.get(b, "").splitlines()
        if before and after:
            yield from difflib.unified_diff(before, after, a, b, old.name, new.name, lineterm="")
        elif a in old.digests and b in new.digests:
            yield f"  {a} differs, but its text was not kept."
        else:
            yield f"  {a} is only in {old.name if a in old.digests else new.name}."


def main() -> None:
    parser = argparse.ArgumentParser(prog="jaxcade diff", description=__doc__)
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument(
        "other", type=Path, metavar="RUN", nargs="?", help="by default today's code"
    )
    parser.add_argument("--trust", action="store_true", help="import code that came with the run")
    arguments = parser.parse_args()
    with short_errors():
        old = of_run(folder := arguments.run.expanduser())
        other = arguments.other and of_run(arguments.other.expanduser())
        for line in differences(old, other or of_today(folder, old, arguments.trust)):
            print(printable(line.expandtabs()))


if __name__ == "__main__":
    main()

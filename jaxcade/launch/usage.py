"""The text of `--help`."""

import functools
import inspect
import json
import re
import sys

from jaxcade.config import RunConfig, flatten, to_dict
from jaxcade.launch.compose import compose, parse_overrides, presets


def usage(config_type: type[RunConfig], overrides: list[str]) -> str:
    """The settings, each with the value that it would have and its comment in the source."""
    lines = [
        inspect.getdoc(sys.modules[config_type.__module__]) or "",
        f"\nUsage: python {sys.argv[0]} [-m] env=NAME [key=value ...] [--cfg job]",
        f"Presets: {', '.join(presets(config_type)) or 'none'}",
        "Defaults follow env= and preset=. `--hydra-help` shows all flags.\n",
    ]
    config = compose(config_type, parse_overrides(overrides))
    for key, value in flatten(to_dict(config) | {"env_options": "{...}"}):
        *group, field = key.split(".")
        owner = type(functools.reduce(getattr, group, config))
        source = "".join(inspect.getsource(base) for base in owner.__mro__[:-1])
        comment = re.search(rf"^    {field}:.*  # (.*)", source, re.MULTILINE)
        shown = value if isinstance(value, str) else json.dumps(value)
        lines.append(f"  {f'{key}={shown}':34} {comment[1] if comment else ''}".rstrip())
    return "\n".join(lines)

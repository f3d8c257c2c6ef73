"""The text of `--help`."""

import functools
import inspect
import re
import sys

from jaxcade.config import RunConfig, flatten, to_dict
from jaxcade.launch.compose import compose
from jaxcade.launch.overrides import parse_overrides
from jaxcade.launch.recipes import Recipes
from jaxcade.runs.folder import as_typed


def usage(config_type: type[RunConfig], program: str, overrides: list[str]) -> str:
    """The settings, each with the value that it would have and its comment in the source."""
    lines = [
        inspect.getdoc(sys.modules[config_type.__module__]) or "",
        f"\nUsage: {program} [-m] env=NAME [key=value ...] [--cfg job]",
        f"Presets: {', '.join(Recipes(config_type).presets) or 'none'}",
        "Defaults follow env= and preset=. `--hydra-help` shows all flags.\n",
    ]
    config = compose(config_type, parse_overrides(overrides))
    for key, value in flatten(to_dict(config) | {"env_options": "{...}"}):
        *group, field = key.split(".")
        owner = type(functools.reduce(getattr, group, config))
        source = "".join(_source(base) for base in owner.__mro__[:-1])
        comment = re.search(rf"^    {field}:.*  # (.*)", source, re.MULTILINE)
        lines.append(f"  {f'{key}={as_typed(value)}':34} {comment[1] if comment else ''}".rstrip())
    return "\n".join(lines)


@functools.cache
def _source(config_type: type) -> str:
    try:
        return inspect.getsource(config_type)
    except OSError:  # It was made for a file that borrows another's Config.
        return ""

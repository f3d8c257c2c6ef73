"""Reads `key=value` words with Hydra's grammar, in which text stays as it was typed."""

import re
from collections.abc import Iterable
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from jaxcade import RunError

# Hydra would read 1.10 or 2024_01_05 as a number here, and refuse a space or an accent.
TEXT_KEYS = (
    *("name", "tags", "run_dir", "runs_root", "init_from", "preset"),
    *("wandb.project", "wandb.entity"),
)
SWEEP_FUNCTION = r"(choice|range|glob|sort|shuffle)\(.*\)"


def as_text(word: str, in_sweep: bool = False) -> str:
    """Quotes the value of a key that takes text. Commas part a sweep's values, and tags."""
    key, equals, value = word.partition("=")
    bare = key.lstrip("+")
    if bare not in TEXT_KEYS or not equals or re.fullmatch(SWEEP_FUNCTION, value):
        return word
    if re.search(r"(^|,)\[?['\"]|^\[.*\],\[", value):  # It is quoted, or several lists.
        return word
    if bare == "tags" and (value.startswith("[") or not in_sweep):
        tags = [tag.strip() for tag in value.removeprefix("[").removesuffix("]").split(",")]
        return f"{key}=[{','.join(map(quoted, filter(None, tags)))}]"
    values = value.split(",") if in_sweep else [value]
    return key + "=" + ",".join("null" if x in ("null", "None") else quoted(x) for x in values)


def quoted(text: object) -> str:
    return QuotedString(str(text), Quote.single).with_quotes()


def parse(words: Iterable[str], in_sweep: bool = False) -> list[Override]:
    try:
        return OverridesParser.create().parse_overrides([as_text(w, in_sweep) for w in words])
    except HydraException as error:
        raise RunError(unreadable_override(error)) from None


def values_of(override: Override) -> list[Any]:
    """All that it takes in some job of a sweep."""
    values = override.sweep_iterator() if override.is_sweep_override() else [override.value()]
    return [getattr(value, "text", value) for value in values]


def parse_overrides(words: Iterable[str]) -> DictConfig:
    given = OmegaConf.create()
    for override in parse(words):
        if override.is_sweep_override():
            raise RunError(f"{override.input_line} is a sweep. Load one config for each value.")
        OmegaConf.update(given, override.key_or_group, override.value())
    return given


def unreadable_override(error: Exception) -> str:
    return (
        f"Hydra cannot read an override: {str(error).splitlines()[0]}\n"
        "Write key=value, and quote a value with unusual characters: \"key='my café'\"."
    )

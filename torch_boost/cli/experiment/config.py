"""Reading a config and the overrides of its keys, as plain data."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from jsonargparse import get_loader

from torch_boost.cli.flags import one_line
from torch_boost.data.user_warnings import warn
from torch_boost.io.names import suggestion

SECTIONS = ("data", "model", "trainer", "sweep")


class Override(NamedTuple):
    keys: list[str]  # the path inside a section; empty for the whole section
    value: Any


def read_config(path: Path) -> dict[str, Any]:
    """Return a config's sections."""
    try:
        text = path.read_text(encoding="utf-8")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Name a YAML file, or save this one as UTF-8.") from None

    sections = _parse_yaml(text, source=path)
    if not isinstance(sections, dict):
        raise ValueError(f"{path} must be a YAML mapping with the sections data and model.")
    for name in map(str, sections):
        hint = suggestion(name, SECTIONS)
        if hint and name.partition(".")[0] not in SECTIONS:
            raise ValueError(f"{path}: The section {name} is unknown.{hint}")
    _warn_of_repeated_keys(yaml.compose(text, yaml.SafeLoader), path)
    return {name: section for name, section in sections.items() if section is not None}  # None is a heading alone


def _warn_of_repeated_keys(node: yaml.Node, path: Path) -> None:
    """YAML's loader drops the earlier value without a word."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _warn_of_repeated_keys(item, path)
    elif isinstance(node, yaml.MappingNode):
        counts = Counter(key.value for key, _ in node.value if key.value != "<<")
        for name, count in counts.items():
            if count > 1:
                warn(f"{path} has the key {name} {count} times in one place. The last counts.")
        for _, value in node.value:
            _warn_of_repeated_keys(value, path)


def take_overrides(words: list[str], section: str) -> tuple[list[Override], list[str]]:
    """Return the overrides of one `section` among the `words` of a command line, and the words that are left."""
    overrides = []
    other_words = []
    remaining = iter(words)
    for word in remaining:
        name, has_value, text = word.partition("=")
        first, *keys = name.split(".")
        if first != f"--{section}":
            other_words.append(word)
            continue

        value_text = text if has_value else next(remaining, None)
        if value_text is None:
            raise ValueError(f"{name} needs a value.")
        overrides.append(Override(keys, _parse_yaml(value_text, source=name)))
    return overrides, other_words


def overridden_keys(words: list[str]) -> list[str]:
    """Return the keys that the `words` of a command line set."""
    return [word.removeprefix("--").partition("=")[0] for word in words if word.startswith("--")]


def refuse_unknown_keys(keys: list[str], known_keys: list[str]) -> None:
    """Refuse the first of `keys` that is not known, nor a section of known keys, nor inside a known key's value."""
    for key in keys:
        if any(_is_within(key, known) or _is_within(known, key) for known in known_keys):
            continue
        last_part = key.rpartition(".")[2]
        completions = [known for known in known_keys if known.startswith(key)]
        in_other_sections = [known for known in known_keys if known.endswith(f".{last_part}")]
        hint = suggestion(key, completions or in_other_sections, cutoff=0) or suggestion(key, known_keys)
        raise ValueError(f"The key {key} is unknown.{hint or ' torch-boost run --dry-run prints all the keys.'}")


def _is_within(key: str, section: str) -> bool:
    return key == section or key.startswith(f"{section}.")


def _parse_yaml(text: str, source: object) -> Any:
    try:
        return get_loader("yaml")(text)
    except yaml.YAMLError as error:
        raise ValueError(f"{source}: {one_line(error)}") from error

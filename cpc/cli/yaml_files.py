"""Reads a file of settings as jsonargparse does, and refuses what it would misread or choke on."""

import re
from pathlib import Path
from typing import Any

import yaml

from cpc.errors import InputError

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 2**20, 32, 100_000


def read_yaml(path: Path) -> dict[str, Any]:
    """The settings in `path`, which may be none."""
    from jsonargparse import get_loader

    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over 1 MB; give a YAML file of settings.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        _require_shallow(text, path)
        if (root := yaml.compose(text, yaml.SafeLoader)) is None:
            return {}
        _count_values(root, path, [])
        settings = get_loader("yaml")(text)
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(f"{path} is not text in UTF-8; save it as that.") from error
    except (yaml.YAMLError, ValueError) as error:
        problem = str(error).replace('in "<unicode string>", ', "at ")
        raise InputError(f"{path} is not valid YAML: {problem}") from error
    if not isinstance(settings, dict):
        raise InputError(f"{path} holds no settings; write each as `name: value`.")
    return settings


def _require_shallow(text: str, path: Path) -> None:
    """Only YAML's stream of events can be read to any depth without recursion."""
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            raise InputError(f"{path} is nested over {MAX_DEPTH} deep; give a file of settings.")


def _count_values(node: yaml.Node, path: Path, keys: list[str]) -> int:
    """Check `node`, which lies under `keys`, and count its values once aliases are expanded."""

    def refusal(where: yaml.Node, problem: str) -> InputError:
        return InputError(f"{path}, line {where.start_mark.line + 1}: {problem}")

    name = ".".join(keys[:4]) or "the file"
    if len(keys) > MAX_DEPTH:
        raise refusal(node, f"{name} contains itself through an alias; write its value out.")
    if isinstance(node, yaml.ScalarNode):
        if node.style is None and re.fullmatch(r"[-+]?0+[1-9]\d*", node.value):
            problem = f"{name} is {node.value}, which some read as octal"
            raise refusal(node, f"{problem}; drop the leading zero, or quote it if it is text.")
        if keys and node.style is None and not node.value:  # It may mean null, or no change.
            raise refusal(node, f"{name} has no value; give it one, or leave it out.")
        return 1
    if isinstance(node, yaml.SequenceNode):
        children = {str(number): child for number, child in enumerate(node.value)}
    else:
        children = {}
        for key, child in node.value:
            if str(key.value) in children:  # The loader would silently keep only the last.
                raise refusal(key, f"{key.value} appears twice; merge the two.")
            children[str(key.value)] = child
    count = 1
    for key, child in children.items():
        count += _count_values(child, path, [*keys, key])
        if count > MAX_VALUES:
            raise refusal(node, f"{name} expands to over {MAX_VALUES:,} values; use fewer aliases.")
    return count

"""Reads a YAML file of settings as jsonargparse does, after checking it for likely mistakes.

The checks refuse what the loader would silently misread, such as a repeated key, and what would
exhaust its stack or memory, such as an alias that contains itself.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from cpc.errors import InputError

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 100_000  # They are counted with every alias expanded.
LEADING_ZERO = re.compile(r"[-+]?0+[1-9]\d*")


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the settings in the file at `path`. An empty file gives an empty dict."""
    from jsonargparse import get_loader

    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over 1 MB; give a YAML file of settings.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        _require_shallow(text, path)
        root = yaml.compose(text, yaml.SafeLoader)
        if root is None:
            return {}
        _check_node(root, path, keys=[])
        settings = get_loader("yaml")(text)
    except InputError:  # It is a ValueError, which the last clause would catch.
        raise
    except UnicodeError as error:
        raise InputError(f"{path} is not text in UTF-8; save it in that encoding.") from error
    except (yaml.YAMLError, ValueError) as error:
        problem = str(error).replace('in "<unicode string>", ', "at ")
        raise InputError(f"{path} is not valid YAML: {problem}") from error
    if not isinstance(settings, dict):
        raise InputError(f"{path} holds no settings; write each as `name: value`.")
    return settings


def _require_shallow(text: str, path: Path) -> None:
    """Refuse deep nesting. This reads YAML's events, because building its nodes is recursive."""
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            raise InputError(f"{path} is nested over {MAX_DEPTH} deep; give a file of settings.")


def _check_node(node: yaml.Node, path: Path, keys: list[str]) -> int:
    """Check `node`, which lies under `keys`, and return the number of values that it expands to."""
    if len(keys) > MAX_DEPTH:  # The text is not this deep, so aliases lead here.
        problem = f"{_setting_name(keys)} contains itself through an alias"
        raise _error_at(node, path, f"{problem}; write its value out.")
    if isinstance(node, yaml.ScalarNode):
        _check_scalar(node, path, keys)
        return 1
    count = 1
    for key, child in _children(node, path).items():
        count += _check_node(child, path, [*keys, key])
        if count > MAX_VALUES:
            problem = f"{_setting_name(keys)} expands to over {MAX_VALUES:,} values"
            raise _error_at(node, path, f"{problem}; use fewer aliases.")
    return count


def _check_scalar(node: yaml.ScalarNode, path: Path, keys: list[str]) -> None:
    if node.style is not None:  # A quoted or block scalar is always text.
        return
    name = _setting_name(keys)
    if LEADING_ZERO.fullmatch(node.value):
        problem = f"{name} is {node.value}, which some read as octal"
        raise _error_at(node, path, f"{problem}; drop the leading zero, or quote it if it is text.")
    if keys and not node.value:  # The author may have meant null, or no change.
        raise _error_at(node, path, f"{name} has no value; give it one, or leave it out.")


def _children(node: yaml.Node, path: Path) -> dict[str, yaml.Node]:
    """Return the children of a list by their index, or those of a mapping by their key."""
    if isinstance(node, yaml.SequenceNode):
        return {str(index): child for index, child in enumerate(node.value)}
    children = {}
    for key_node, child in node.value:
        key = str(key_node.value)
        if key in children:  # The loader would silently keep only the last.
            raise _error_at(key_node, path, f"{key} appears twice; merge the two.")
        children[key] = child
    return children


def _setting_name(keys: list[str]) -> str:
    """Name a setting by its first few keys, so that a message stays short."""
    return ".".join(keys[:4]) or "the file"


def _error_at(node: yaml.Node, path: Path, problem: str) -> InputError:
    return InputError(f"{path}, line {node.start_mark.line + 1}: {problem}")

"""The --config arguments of `cpc fit`."""

from pathlib import Path

import yaml

from cpc.cli import bundled
from cpc.cli.parser import Parser
from cpc.errors import InputError


def recipes_first(argv: list[str]) -> list[str]:
    """Turn recipe names into paths, and put them where they cannot override an option."""
    finder = Parser(prog="cpc fit", add_help=False)
    finder.add_argument("-c", "--config", action="append", default=[])
    found, options = finder.parse_known_args(argv)
    recipes = bundled.recipes()
    if not found.config and not any(each.endswith(("-h", "help")) for each in options):
        raise InputError(f"--config is missing; give a file, or one of {', '.join(recipes)}.")
    paths = [recipes.get(name, Path(name)) for name in found.config]
    for path in paths:
        if not path.is_file():
            raise InputError(f"--config {path} is no file or recipe; try {', '.join(recipes)}.")
        require_sound_yaml(path)
    return [f"--config={path}" for path in paths] + options


def names_environment(arguments: list[str]) -> bool:
    """Whether what `recipes_first` gave is an agent's run: one whose files set data.env."""
    paths = [each.removeprefix("--config=") for each in arguments if each.startswith("--config=")]
    files = [yaml.safe_load(Path(path).read_bytes()) for path in paths]
    sections = [each.get("data") for each in files if isinstance(each, dict)]
    return any(isinstance(each, dict) and "env" in each for each in sections)


def require_sound_yaml(path: Path) -> None:
    try:
        with path.open("rb") as file:
            root = yaml.compose(file, yaml.SafeLoader)
        yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    _refuse_repeated_keys(root, path)


def _refuse_repeated_keys(node: yaml.Node | None, path: Path) -> None:
    """PyYAML would keep the last of them, and silently drop the settings under the others."""
    if isinstance(node, yaml.MappingNode):
        seen = []
        for key, value in node.value:
            if key.value in seen:
                line = key.start_mark.line + 1
                raise InputError(f"{path}, line {line}: {key.value} appears twice; merge the two.")
            seen.append(key.value)
            _refuse_repeated_keys(value, path)

"""The --config arguments of `cpc fit`."""

from pathlib import Path
from typing import Any

from cpc.cli import bundled
from cpc.cli.parser import Parser
from cpc.cli.yaml_files import read_yaml
from cpc.errors import InputError


def recipes_first(argv: list[str]) -> list[str]:
    """Turn recipe names into paths, and put them where they cannot override an option."""
    finder = Parser(prog="cpc fit", add_help=False)
    finder.add_argument("-c", "--config", action="append", default=[])
    found, options = finder.parse_known_args(argv)
    recipes = bundled.recipes()
    if not found.config and not any(
        option.partition("=")[0].endswith("help") for option in options
    ):
        raise InputError(f"--config is missing; give a file, or one of {', '.join(recipes)}.")
    paths = [recipes.get(name, Path(name)) for name in found.config]
    for path in paths:
        if not path.is_file():
            raise InputError(f"--config {path} is no file or recipe; try {', '.join(recipes)}.")
    return [f"--config={path}" for path in paths if _read_recipe(path)] + options


def _read_recipe(path: Path) -> dict[str, Any]:
    """Refuse a section that would wipe out the earlier files', or be read as a file's name."""
    settings = read_yaml(path)
    for name in "model", "data", "trainer":
        section = settings.get(name, {})
        if not isinstance(section, dict) and not (path.parent / str(section)).is_file():
            raise InputError(
                f"{path}: {name} holds no settings; write each under it as `name: value`, with a "
                "space after the colon."
            )
    return settings


def config_files(arguments: list[str]) -> list[Path]:
    """Return the files among the arguments that `recipes_first` gave."""
    options = [argument for argument in arguments if argument.startswith("--config=")]
    return [Path(option.removeprefix("--config=")) for option in options]


def names_environment(arguments: list[str]) -> bool:
    """Say whether what `recipes_first` gave is an agent's run: one whose files set data.env."""
    sections = [read_yaml(path).get("data") for path in config_files(arguments)]
    return any(isinstance(section, dict) and "env" in section for section in sections)

"""Finds the recipes, sweeps and data scripts that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel has these files inside the package, and a checkout has them beside it.
_ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent


def recipes() -> dict[str, Path]:
    """Return the YAML file of each recipe, by the name that `cpc fit --config` takes."""
    paths = sorted((_ROOT / "configs").glob("*/*.yaml"))
    return {path.stem: path for path in paths if path.parent.name != "sweeps"}


def sweeps() -> dict[str, Path]:
    """Return the YAML file of each sweep, by the name that `cpc sweep --grid` takes."""
    return {path.stem: path for path in sorted((_ROOT / "configs/sweeps").glob("*.yaml"))}


def data_scripts() -> dict[str, Path]:
    """Return the script for each kind of data, by the name that `cpc prepare` takes."""
    return {path.stem: path for path in sorted((_ROOT / "data_prep").glob("*.py"))}

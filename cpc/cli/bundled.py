"""The recipes, sweeps and data scripts that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries them inside the package; a checkout has them beside it.
_ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent


def recipes() -> dict[str, Path]:
    paths = sorted((_ROOT / "configs").glob("*/*.yaml"))
    return {path.stem: path for path in paths if path.parent.name != "sweeps"}


def sweeps() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_ROOT / "configs/sweeps").glob("*.yaml"))}


def data_scripts() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_ROOT / "data_prep").glob("*.py"))}

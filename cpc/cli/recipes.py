"""List the bundled recipes, or training configurations. Pass a name to `cpc fit --config`."""

from cpc.cli import bundled
from cpc.cli.parser import Parser


def main(argv: list[str]) -> None:
    """Run `cpc recipes`, which describes each recipe by the comment on its first line."""
    Parser(prog="cpc recipes", description=__doc__).parse_args(argv)
    for name, path in bundled.recipes().items():
        first_line = path.read_text(encoding="utf-8").splitlines()[0]
        summary = first_line.removeprefix("# ")
        print(f"{name:<14}{summary}")

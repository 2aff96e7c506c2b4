"""List the bundled recipes. Pass a name to `cpc fit --config`."""

from cpc.cli import bundled
from cpc.cli.parser import Parser


def main(argv: list[str]) -> None:
    Parser(prog="cpc recipes", description=__doc__).parse_args(argv)
    for name, path in bundled.recipes().items():
        summary = path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
        print(f"{name:<14}{summary}")

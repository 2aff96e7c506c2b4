"""Turn raw files into shards."""

import ast
import runpy

from cpc.cli import bundled
from cpc.cli.parser import Parser


def main(argv: list[str]) -> None:
    scripts = bundled.data_scripts()
    chooser = Parser(prog="cpc prepare", description=__doc__)
    sources = chooser.add_subparsers(dest="kind", metavar="KIND", required=True)
    for name, path in scripts.items():
        sources.add_parser(name, help=ast.get_docstring(ast.parse(path.read_bytes())))
    kind = chooser.parse_args(argv[:1]).kind
    script = runpy.run_path(str(scripts[kind]))
    parser = Parser(prog=f"cpc prepare {kind}", description=script["__doc__"])
    script["add_arguments"](parser)
    script["run"](parser.parse_args(argv[1:]))

"""Convert your files into shards, the format that `cpc fit` and `cpc probe` read."""

import ast
import runpy
from pathlib import Path

from cpc.cli import bundled
from cpc.cli.parser import Parser


def main(argv: list[str]) -> None:
    """Run `cpc prepare KIND`, which runs the script data_prep/KIND.py.

    Each script defines the functions `add_arguments(parser)` and `run(options)`.
    """
    scripts = bundled.data_scripts()
    kind = _parse_kind(argv[:1], scripts)
    script = runpy.run_path(str(scripts[kind]))
    parser = Parser(prog=f"cpc prepare {kind}", description=script["__doc__"])
    script["add_arguments"](parser)
    script["run"](parser.parse_args(argv[1:]))


def _parse_kind(argv: list[str], scripts: dict[str, Path]) -> str:
    parser = Parser(prog="cpc prepare", description=__doc__)
    kinds = parser.add_subparsers(dest="kind", metavar="KIND", required=True)
    for name, path in scripts.items():
        # Parsing a script gives its docstring without waiting for its imports.
        kinds.add_parser(name, help=ast.get_docstring(ast.parse(path.read_bytes())))
    kind: str = parser.parse_args(argv).kind
    return kind

"""Test that this machine trains correctly, with no data. Start it as you would start `cpc fit`."""

import time
from argparse import Namespace

from cpc.cli.parser import Parser


def main(argv: list[str]) -> None:
    """Run `cpc check`."""
    start_time = time.monotonic()
    options = _parse(argv)

    from cpc.cli.check.run import run_checks

    run_checks(options, start_time)


def _parse(argv: list[str]) -> Namespace:
    parser = Parser(prog="cpc check", description=__doc__)
    add = parser.add_argument
    add("--trainer.accelerator", dest="accelerator", default="auto", help="cpu or gpu")
    add("--trainer.devices", dest="devices", default="auto", help="per node (default: all GPUs)")
    add("--trainer.num_nodes", dest="num_nodes", type=int, default=1, help="nodes (default 1)")
    return parser.parse_args(argv)

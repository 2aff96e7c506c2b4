"""Test that this machine trains correctly, with no data. Start it as you would start `cpc fit`."""

import time
from argparse import Namespace

from cpc.cli.parser import Parser, add_device_options


def main(argv: list[str]) -> None:
    """Run `cpc check`."""
    start_time = time.monotonic()
    options = _parse(argv)

    from cpc.cli.check.run import run_checks

    run_checks(options, start_time)


def _parse(argv: list[str]) -> Namespace:
    parser = Parser(prog="cpc check", description=__doc__)
    add_device_options(parser, devices="auto", devices_help="per node (default: all GPUs)")
    return parser.parse_args(argv)

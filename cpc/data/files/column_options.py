"""The options that name a table's columns. `cpc probe --help` imports this, so it stays light."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from cpc.data.files.titles import TITLES


def add_table_options(parser: ArgumentParser, roles: Sequence[str]) -> None:
    add = parser.add_argument_group("a table's columns, if unclear (a title, or none)").add_argument
    for role in roles:
        add(f"--{role}_column", metavar="TITLE")
    add("--tag_separator", metavar="MARK", help="between a cell's several labels, or none")


def chosen_titles(options: Namespace) -> dict[str, str]:
    """The title that the user gave for each role."""
    return {role: title for role in TITLES if (title := getattr(options, f"{role}_column", None))}

"""The options that name a table's columns. `cpc probe --help` imports this, so it stays light."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from cpc.data.files.titles import TITLES


def add_table_options(parser: ArgumentParser, roles: Sequence[str]) -> None:
    """Add an option such as --label_column for each of `roles`, and --tag_separator."""
    group = parser.add_argument_group("a table's columns, if unclear (a title, or none)")
    for role in roles:
        group.add_argument(f"--{role}_column", metavar="TITLE")
    group.add_argument(
        "--tag_separator", metavar="MARK", help="between a cell's several labels, or none"
    )


def chosen_titles(options: Namespace) -> dict[str, str]:
    """Return the column titles that the user gave, by role."""
    titles = {role: getattr(options, f"{role}_column", None) for role in TITLES}
    return {role: title for role, title in titles.items() if title}

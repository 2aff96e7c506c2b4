"""Compare runs on one page, with the table of scores also as Markdown, CSV and LaTeX."""

from argparse import Namespace
from pathlib import Path

from cpc.cli.parser import Parser, require_existing
from cpc.cli.trust import add_trust_option, import_trusted
from cpc.errors import InputError
from cpc.files import exists, replacing

PAGE = "index.html"
TABLES = ("table.md", "table.csv", "table.tex")
SIGNATURE = b'<meta name="generator" content="cpc compare">'


def main(argv: list[str]) -> None:
    """Run `cpc compare`: write the page and the tables, and print the scores."""
    options = _parse(argv)
    require_existing(options.runs, "runs of `cpc fit`, or a folder of them")
    import_trusted(options.trust)
    _refuse_to_replace_other_files(options.out)

    # These imports are slow, and --help should not wait for them.
    from cpc.data.shards import Shards
    from cpc.report import formats
    from cpc.report.page import render
    from cpc.report.spreadsheet import spreadsheet
    from cpc.report.study import Study
    from cpc.report.table import build_table

    if options.data:
        Shards(options.data)  # A wrong path is an error, and not a note on the page.
    study = Study.read(options.runs)
    table = build_table(study)
    page = render(study, table, data=options.data, trust=options.trust)
    texts = (page, formats.markdown(table), spreadsheet(table), formats.latex(table))
    for name, text in zip((PAGE, *TABLES), texts, strict=True):
        with replacing(options.out / name) as file:
            file.write(text.encode())
    print(f"\n{formats.plain(table)}\n")
    for note in study.notes + table.notes:
        print(note)
    print(f"Wrote {options.out / PAGE}")


def _parse(argv: list[str]) -> Namespace:
    parser = Parser(prog="cpc compare", description=__doc__)
    add = parser.add_argument
    add("runs", type=Path, nargs="+", metavar="RUN", help="run directories, or folders of them")
    add("--out", type=Path, required=True, help="a folder for index.html and the tables")
    add(
        "--data",
        type=Path,
        help="shards for the speakers or patches shown (default: each run's own)",
    )
    add_trust_option(parser)
    return parser.parse_args(argv)


def _refuse_to_replace_other_files(out: Path) -> None:
    """Allow `out` if it holds an earlier report, or none of the files that a report has."""
    page = out / PAGE
    if page.is_file() and SIGNATURE in page.read_bytes():
        return
    for name in (PAGE, *TABLES):
        if exists(out / name):
            raise InputError(f"{out / name} is not from `cpc compare`; choose another --out.")

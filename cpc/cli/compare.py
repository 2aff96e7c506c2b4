"""Compare runs on one page, with the probe table also as Markdown, CSV and LaTeX."""

from pathlib import Path

from cpc.cli.parser import Parser
from cpc.cli.trust import add_trust_option, import_trusted
from cpc.errors import InputError
from cpc.files import exists, replacing

PAGE, TABLES = "index.html", ("table.md", "table.csv", "table.tex")
SIGNATURE = b'<meta name="generator" content="cpc compare">'


def main(argv: list[str]) -> None:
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
    options = parser.parse_args(argv)
    import_trusted(options.trust)
    page = options.out / PAGE
    if not (page.is_file() and SIGNATURE in page.read_bytes()):
        for path in filter(exists, (options.out / name for name in (PAGE, *TABLES))):
            raise InputError(f"{path} is not from `cpc compare`; choose another --out.")

    from cpc.data.shards import Shards
    from cpc.report import formats
    from cpc.report.page import render
    from cpc.report.study import Study
    from cpc.report.table import build_table

    if options.data:
        Shards(options.data)  # A wrong path is an error, and not a note on the page.
    study = Study.read(options.runs)
    table = build_table(study)
    texts = [render(study, table, data=options.data, trust=options.trust)]
    texts += [formats.markdown(table), formats.spreadsheet(table), formats.latex(table)]
    for name, text in zip((PAGE, *TABLES), texts, strict=True):
        with replacing(options.out / name) as file:
            file.write(text.encode())
    print("", formats.plain(table), *study.notes, *table.notes, f"Wrote {page}", sep="\n")

"""The output folder and the W&B run that `cpc mi benchmark` and `cpc mi sprites` write to."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from cpc.errors import InputError
from cpc.files import LOCK, exists, locked, replacing

if TYPE_CHECKING:
    from cpc.report.mi.result_table import ResultTable

MARKER_FILE = "cpc-mi.txt"  # It marks a folder whose files this command may replace.
MAX_PRINTED_ROWS = 29  # Of a longer table, only the caption is printed.


def add_output_arguments(parser: ArgumentParser, *, default_folder: str) -> None:
    """Add `--out` and `--wandb`, which `table_writer` reads."""
    add = parser.add_argument
    add("--out", type=Path, default=Path(default_folder), help="a folder (default: %(default)s)")
    add("--wandb", metavar="PROJECT", help="also send the results to W&B")


@contextmanager
def table_writer(options: Namespace) -> Iterator[Callable[["ResultTable"], None]]:
    """Lock the output folder, and yield a function that writes, logs and prints one result.

    Make the results inside the block too, since the style of the plots applies only there.
    """
    from cpc.hardware import keep_freed_memory
    from cpc.report.drawing import styled
    from cpc.threads import fit_threads_to_cores

    out = options.out
    _refuse_foreign_folder(out)
    keep_freed_memory()
    fit_threads_to_cores()
    with locked(out), styled(), ExitStack() as stack:
        with replacing(out / MARKER_FILE) as file:
            file.write(b"Written by `cpc mi`. A later command replaces results of the same name.\n")
        session = None
        if options.wandb:
            from cpc.runs.wandb_session import opened

            config = {name: str(value) for name, value in vars(options).items() if name != "run"}
            session = stack.enter_context(opened(out, options.wandb, config=config))

        def write(table: "ResultTable") -> None:
            table.write(out, session)
            is_short = len(table.rows) <= MAX_PRINTED_ROWS
            print(table.markdown() if is_short else table.caption, flush=True)
            print(f"Wrote {out / table.name}.*\n")

        yield write


def _refuse_foreign_folder(out: Path) -> None:
    if not exists(out):
        return
    has_files = any(path != out / LOCK for path in out.iterdir())
    if has_files and not exists(out / MARKER_FILE):
        raise InputError(f"{out} holds other files; choose a new --out.")

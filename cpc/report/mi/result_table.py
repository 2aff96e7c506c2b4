"""One experiment's outcome, and the ways in which it is written."""

import csv
import io
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from cpc.files import replacing
from cpc.report.drawing import add_legend
from cpc.runs.wandb_session import Session

Cell = str | float | int | None


class Finding(NamedTuple):
    name: str  # Of its files.
    caption: str
    header: list[str]
    rows: list[list[Cell]]
    figure: Figure | None = None

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *(map(_text, row) for row in self.rows)]
        return f"{self.caption}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def write(self, folder: Path, session: Session | None) -> None:
        csv.writer(table := io.StringIO(), lineterminator="\n").writerows([self.header, *self.rows])
        for suffix, text in ("md", self.markdown()), ("csv", table.getvalue()):
            with replacing(folder / f"{self.name}.{suffix}") as file:
                file.write(text.encode())
        picture = folder / f"{self.name}.png"
        if self.figure:
            add_legend(self.figure)
            with replacing(picture) as file:
                self.figure.savefig(file, format="png", dpi=130)
        if session:
            import wandb

            table_ = wandb.Table([*self.header], self.rows, allow_mixed_types=True)
            pictures = {f"{self.name}/figure": wandb.Image(picture)} if self.figure else {}
            session.log({f"{self.name}/table": table_, **pictures}, 0)


def _text(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:.3f}" if abs(cell) < 1e4 else f"{cell:.1e}"
    return "" if cell is None else str(cell)

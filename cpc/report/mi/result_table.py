"""The result of one experiment, and how it is written to files and to W&B."""

import csv
import io
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from cpc.files import replacing
from cpc.report.drawing import add_legend
from cpc.runs.wandb_session import Session

Cell = str | float | int | None


class ResultTable(NamedTuple):
    """The result of one experiment: a table with a caption, and perhaps a plot.

    Attributes:
        name: The name of its files, without a suffix.
        caption: The text above the table, which says what it shows.
        header: The titles of the columns.
        rows: The rows, each with one cell for each column.
        figure: The plot, if there is one.
    """

    name: str
    caption: str
    header: list[str]
    rows: list[list[Cell]]
    figure: Figure | None = None

    def markdown(self) -> str:
        """Return the caption and the table as Markdown, with the numbers rounded."""
        lines = [self.header, ["---"] * len(self.header)]
        lines += [[_format_cell(cell) for cell in row] for row in self.rows]
        table = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
        return f"{self.caption}\n\n{table}"

    def write(self, folder: Path, session: Session | None) -> None:
        """Write NAME.md, NAME.csv and any NAME.png into `folder`, and log them to any session."""
        with replacing(folder / f"{self.name}.md") as file:
            file.write(self.markdown().encode())
        with replacing(folder / f"{self.name}.csv") as file:
            file.write(self._csv().encode())
        picture = folder / f"{self.name}.png"
        if self.figure:
            add_legend(self.figure)
            with replacing(picture) as file:
                self.figure.savefig(file, format="png", dpi=130)
        if session:
            self._log(session, picture)

    def _csv(self) -> str:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([self.header, *self.rows])
        return text.getvalue()

    def _log(self, session: Session, picture: Path) -> None:
        import wandb

        table = wandb.Table([*self.header], self.rows, allow_mixed_types=True)
        media: dict[str, object] = {f"{self.name}/table": table}
        if self.figure:
            media[f"{self.name}/figure"] = wandb.Image(picture)
        session.log(media, 0)


def _format_cell(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:.3f}" if abs(cell) < 1e4 else f"{cell:.1e}"
    return "" if cell is None else str(cell)

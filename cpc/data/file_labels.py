"""A table that gives each recording one class."""

from collections import Counter
from pathlib import Path

from cpc.data.files.names import Names
from cpc.data.files.tables import LABEL_TITLES, MISSING, Row, label_column, read_rows, titled
from cpc.errors import InputError

FILE_TITLES = ("file", "filename", "file_name", "path")


def read_file_labels(path: Path, names: Names, title: str | None = None) -> dict[str, str]:
    """The class of each recording that has one. `title` is that of the labels' column."""
    rows = read_rows(path)
    barred = titled(rows[0].cells, [title] if title else LABEL_TITLES)
    files = _file_column(path, rows, names, barred)
    column = label_column(path, rows, example=files, title=title)
    if len(rows[0].cells) > 2:
        print(f"{path}: the labels are in the column that starts {rows[0].cells[column]!r}")
    labels: dict[str, str] = {}
    unknown, lacking = [], Counter[str]()
    for where, cells in rows:
        if (recording := names.find(cells[files], where)) is None:
            unknown += [cells[files]] * (where != rows[0].where)
        elif cells[column] in MISSING:
            lacking[cells[column]] += 1
        elif labels.setdefault(recording, cells[column]) != cells[column]:
            raise InputError(f"{where}: {cells[files]} has another label above; keep one line.")
    if not labels:
        raise InputError(f"{path} gives no file a label; fill in its column of labels.")
    if unknown:
        print(f"{path}: {len(unknown):,} rows name no audio file, the first {unknown[0]!r}")
    for mark, count in lacking.items():
        print(f"{path}: {count:,} rows have {mark!r} for a label, which is taken for none")
    return labels


def _file_column(path: Path, rows: list[Row], names: Names, barred: list[int]) -> int:
    """The one that names the most files. Row numbers may also fit files called 1.wav and so on."""
    found = {
        column: [names.candidates(row.cells[column])[:1] for row in rows]
        for column in range(len(rows[0].cells))
        if column not in barred
    }
    counts = {column: len({each[0] for each in found[column] if each}) for column in found}
    scores = {
        column: (
            column in titled(rows[0].cells, FILE_TITLES),
            not all(row.cells[column].isdecimal() for row in rows[1:]),
            count,
        )
        for column, count in counts.items()
        if 2 * count > max(counts.values())
    }
    if not scores:
        raise InputError(f"{path} names none of the audio files; give a column of their names.")
    best, *rivals = (column for column in scores if scores[column] == max(scores.values()))
    if any(found[each] != found[best] for each in rivals):
        raise InputError(f"{path} has two columns that could name the files; title one 'file'.")
    return best

"""The reading of text files, in the encodings that editors and spreadsheets use."""

from collections.abc import Iterator
from pathlib import Path

from bs4 import UnicodeDammit

from cpc.errors import InputError

SEPARATORS = " \t\xa0,;\"'"
ENCODINGS = ["utf-8", "windows-1252", "latin-1"]  # A byte-order mark overrides these.


def read_text(path: Path) -> str:
    """Read a text file, with any line endings turned into newlines."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; give a text file.")
    content = path.read_bytes()
    if not content:
        return ""
    text = UnicodeDammit(content, user_encodings=ENCODINGS).unicode_markup or ""
    if "\0" in text:
        raise InputError(f"{path} is not plain text; save it as text or CSV, in UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield where each line is, for messages, and the line without separators at its ends."""
    for number, line in numbered_lines(read_text(path)):
        yield f"{path}, line {number}", line


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line that holds more than separators, with its number from 1."""
    for number, line in enumerate(text.split("\n"), start=1):
        content = line.strip(SEPARATORS)
        if content:
            yield number, content


def parse_number(text: str) -> float:
    """Parse a number that has a decimal point or a decimal comma."""
    return float(text.replace(",", "."))

"""Text files as editors and spreadsheets save them."""

from collections.abc import Iterator
from pathlib import Path

from bs4 import UnicodeDammit

from cpc.errors import InputError

SEPARATORS = " \t\xa0,;\"'"
ENCODINGS = ["utf-8", "windows-1252", "latin-1"]  # A byte-order mark overrides these.


def read_text(path: Path) -> str:
    """Read a text file, and end its lines in \\n."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; give a text file.")
    content = path.read_bytes()
    text = (content and UnicodeDammit(content, user_encodings=ENCODINGS).unicode_markup) or ""
    if "\0" in text:
        raise InputError(f"{path} is not plain text; save it as text or CSV, in UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield where each line is, for messages, and the line, less any separators at its ends."""
    for number, line in numbered_lines(read_text(path)):
        yield f"{path}, line {number}", line


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line that holds more than separators, with its number from 1."""
    for number, line in enumerate(text.split("\n"), start=1):
        if line := line.strip(SEPARATORS):
            yield number, line

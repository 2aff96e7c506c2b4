"""Text files as editors and spreadsheets save them."""

from collections.abc import Iterator
from pathlib import Path

from bs4 import UnicodeDammit

from cpc.errors import InputError

SEPARATORS = " \t\xa0,;\"'"


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 with its mark, or else Latin-1 as Windows extends it. Lines end in \\n."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; give a text file.")
    encodings = ["utf-8", "windows-1252", "latin-1"]
    text = UnicodeDammit(path.read_bytes(), user_encodings=encodings).unicode_markup or ""
    if "\0" in text:
        raise InputError(f"{path} is not plain text; save it as text or CSV, in UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield where each line is, for messages, and the line, less any separators at its ends."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line := line.strip(SEPARATORS):
            yield f"{path}, line {number}", line

"""Transcripts that lie beside their recordings."""

import re
from collections.abc import Sequence
from pathlib import Path

from cpc.data.audio.kaldi import read_keyed_lines
from cpc.data.files.catalogue import Catalogue
from cpc.data.files.names import without_suffix
from cpc.data.files.text import read_text

MAX_BYTES = 2**16  # A longer text is no transcript of one utterance.


def read_transcripts(catalogue: Catalogue, other_files: Sequence[str]) -> None:
    """Give a transcript to the items that no table gave one.

    It comes from LibriSpeech's .trans.txt, or from a single line in NAME.txt or NAME.lab.
    """
    lacking = {
        without_suffix(item.name, catalogue.suffixes): item
        for item in catalogue.items
        if item.text is None
    }
    for name in other_files:
        path = catalogue.options.source / name
        stem, _, suffix = name.rpartition(".")
        if name.endswith(".trans.txt"):
            folder = name.removesuffix(path.name)
            for _, utterance, text in read_keyed_lines(path):
                if folder + utterance in lacking:
                    lacking[folder + utterance].text = text
        elif suffix.lower() in ("txt", "lab") and stem in lacking:
            lacking[stem].text = _read_single_line(path) or lacking[stem].text


def _read_single_line(path: Path) -> str | None:
    if path.stat().st_size >= MAX_BYTES:
        return None
    text = read_text(path).strip()
    if "\n" in text or "\t" in text:  # Several lines or fields are timed labels.
        return None
    return re.sub(r"^0 \d+ ", "", text)  # TIMIT's transcript starts with its span.

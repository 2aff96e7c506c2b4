"""Transcripts that lie beside their recordings."""

import re
from collections.abc import Sequence

from cpc.data.audio.kaldi import read_keyed_lines
from cpc.data.files.catalogue import Catalogue
from cpc.data.files.text import read_text

LONGEST = 2**16  # Bytes. A longer text is no transcript of one utterance.


def read_transcripts(catalogue: Catalogue, other_files: Sequence[str]) -> None:
    """Fill in what no table gave, from LibriSpeech's .trans.txt, or a line in NAME.txt or .lab."""
    lacking = {catalogue.stem(item): item for item in catalogue.items if item.text is None}
    for name in other_files:
        path, (stem, _, suffix) = catalogue.options.source / name, name.rpartition(".")
        if name.endswith(".trans.txt"):
            folder = name.removesuffix(path.name)
            for _, utterance, text in read_keyed_lines(path):
                if item := lacking.get(folder + utterance):
                    item.text = text
        elif suffix.lower() in ("txt", "lab") and stem in lacking and path.stat().st_size < LONGEST:
            text = read_text(path).strip()
            if text and not re.search(r"[\n\t]", text):  # Those with several are timed labels.
                lacking[stem].text = re.sub(r"^0 \d+ ", "", text)  # TIMIT's starts with its span.

"""LibriSpeech, or any part of it, whose files are named SPEAKER-CHAPTER-UTTERANCE."""

import re
from argparse import ArgumentParser, Namespace
from pathlib import PurePosixPath

from cpc.data.audio import corpus
from cpc.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `cpc prepare librispeech`."""
    corpus.add_arguments(parser)


def run(options: Namespace) -> None:
    """Write LibriSpeech as shards, and print a summary."""
    corpus.prepare(options, speaker_of)


def speaker_of(path: str) -> str:
    """Return the speaker's number, which starts the name of each recording."""
    match = re.fullmatch(r"(\d+)-\d+-\d+", PurePosixPath(path).stem)
    if match is None:
        raise InputError(
            f"{path} is not named SPEAKER-CHAPTER-UTTERANCE; move it, or use `cpc prepare audio`."
        )
    return match[1]

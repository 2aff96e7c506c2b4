"""Any folder of audio, in which the first folder level is the speaker."""

from argparse import ArgumentParser, Namespace

from cpc.data.audio import corpus
from cpc.data.audio import options as corpus_options


def add_arguments(parser: ArgumentParser) -> None:
    corpus_options.add_arguments(parser)


def run(options: Namespace) -> None:
    corpus.prepare(options, speaker_of)


def speaker_of(path: str) -> str:
    folder, slash, _ = path.partition("/")
    return folder if slash else "(no folder)"

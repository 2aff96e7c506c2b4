"""Any folder of audio, with its own labels, speakers and splits."""

from argparse import ArgumentParser, Namespace

from cpc.data.audio import corpus


def add_arguments(parser: ArgumentParser) -> None:
    corpus.add_arguments(parser)


def run(options: Namespace) -> None:
    corpus.prepare(options)

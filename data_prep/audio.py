"""Any folder of audio, with its own labels, speakers and splits."""

from argparse import ArgumentParser, Namespace

from cpc.data.audio import corpus


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `cpc prepare audio`."""
    corpus.add_arguments(parser)


def run(options: Namespace) -> None:
    """Write a folder of audio as shards, and print a summary."""
    corpus.prepare(options)

"""A folder of books, each a .txt file."""

import math
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from cpc import subwords
from cpc.data import books, passages
from cpc.data.files.folders import find_files, print_left_out, some_of, work_ahead
from cpc.data.files.splitting import split_files
from cpc.data.shards import Sample, Shards, ShardWriter, fingerprint
from cpc.data.shards.manifest import SPLITS
from cpc.errors import InputError

BOOK = re.compile(r"(.*/)?(?!(readme|licen[cs]e)\.txt)[^/]*\.txt", re.IGNORECASE)
MIN_VOCABULARY = 1000
TOKENISER_BYTES = 2**26  # The tokeniser learns from an even sample of about this much text.


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `cpc prepare text`."""
    add = parser.add_argument
    add("source", type=Path, help="the folder of books; it is only read")
    add("out", type=Path, help="a new folder for the shards")
    add("--vocabulary", type=int, default=8000, help="subwords to learn (default %(default)s)")
    add("--language", default="en", help="a code, for the abbreviations that end no sentence")
    add("--lines", action="store_true", help="treat each line as a sentence, as in subtitles")
    add("--seed", type=int, default=0, help="for the draw of dev and test books")
    add("--skip_bad", action="store_true", help="leave out files that are not text")


def run(options: Namespace) -> None:
    """Learn subwords from a folder of books, write the books as shards, and print a summary."""
    _check_options(options)
    writer = ShardWriter(options.out, [passages.TEXT, passages.TOKENS])
    if not options.source.is_dir():
        raise InputError(f"{options.source} is not a folder; give the folder that holds the books.")
    files = find_files(options.source, ("",))
    excerpts, left_out = _survey(options, [name for name in files if BOOK.fullmatch(name)])
    if not excerpts:
        raise InputError(f"{options.source} holds no book; give a folder of .txt files.")

    # All books are in one stratum, and each is a unit of its own.
    drawn = split_files(np.zeros(len(excerpts), int), np.arange(len(excerpts)), options.seed)
    splits = {name: SPLITS[split] for name, split in zip(excerpts, drawn, strict=True)}
    training = [excerpts[name] for name in excerpts if splits[name] == "train"]
    tokeniser = _learn_subwords(chain.from_iterable(training), options.vocabulary)

    with writer:
        writer.write(_passages(options, splits, tokeniser))
        writer.finish("text", {"book": list(splits)}, left_out, tokeniser=tokeniser)
    _print_summary(Shards(options.out), [name for name in files if not BOOK.fullmatch(name)])


def _check_options(options: Namespace) -> None:
    if not MIN_VOCABULARY <= options.vocabulary <= subwords.MAX_VOCABULARY or options.seed < 0:
        raise InputError(
            f"keep --vocabulary from {MIN_VOCABULARY:,} to {subwords.MAX_VOCABULARY:,}, "
            "and --seed from 0 up."
        )
    if not re.fullmatch(r"[a-z]{2,3}", options.language):
        raise InputError(f"--language {options.language} is no code; give one such as en or de.")


def _learn_subwords(sentences: Iterator[str], vocabulary: int) -> bytes:
    try:
        return subwords.train(sentences, vocabulary)
    except RuntimeError as error:
        # SentencePiece's message starts with the failed check, in brackets.
        reason = str(error).rpartition("] ")[2].strip(". ")
        raise InputError(
            f"no subwords could be learned ({reason}); raise --vocabulary, or add text."
        ) from error


def _sentences(options: Namespace, name: str) -> list[str]:
    if options.lines:
        return [line for line in books.read_each_line(options.source / name) if line.strip()]
    return books.read_sentences(options.source / name, language=options.language)


def _survey(options: Namespace, names: list[str]) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Return evenly spaced sentences of each usable book, and why any other is left out."""
    paths = [options.source / name for name in names]
    stride = 1 + sum(path.stat().st_size for path in paths if path.is_file()) // TOKENISER_BYTES
    excerpts = {}
    left_out = {}
    first_with_fingerprint: dict[int, str] = {}
    for name, job in work_ahead(lambda name: _sentences(options, name), names):
        try:
            sentences = job.result()
        except InputError as error:
            if not options.skip_bad:
                raise InputError(f"{str(error).rstrip('.')}, or pass --skip_bad.") from error
            left_out[name] = str(error).removeprefix(f"{options.source / name} ")
            continue
        if len(sentences) < 2:
            left_out[name] = "has under two sentences; if each line is one, pass --lines"
            continue
        first = first_with_fingerprint.setdefault(fingerprint(" ".join(sentences).encode()), name)
        if first == name:
            excerpts[name] = sentences[::stride]
        else:
            left_out[name] = f"is a copy of {first}"
    return excerpts, left_out


def _passages(options: Namespace, splits: dict[str, str], tokeniser: bytes) -> Iterator[Sample]:
    """Yield the passages of every book in order, with the books sorted by split."""
    numbers = {name: number for number, name in enumerate(splits)}

    def cut_book(name: str) -> list[Sample]:
        sentences = _sentences(options, name)
        tokens = subwords.encode(tokeniser, sentences)
        passage_count = math.ceil(len(sentences) / passages.MAX_SENTENCES)
        edges = np.linspace(0, len(sentences), passage_count + 1).round().astype(int)
        samples = []
        for start, end in pairwise(edges.tolist()):
            members = passages.encode(sentences[start:end], tokens[start:end])
            sample = Sample(
                name=name,
                split=splits[name],
                length=end - start,
                members=dict(members),
                fingerprint=fingerprint(members[passages.TEXT]),
                group=numbers[name],
            )
            samples.append(sample)
        return samples

    names = sorted(splits, key=lambda name: SPLITS.index(splits[name]))
    for _, job in work_ahead(cut_book, names):
        yield from job.result()


def _print_summary(shards: Shards, strays: list[str]) -> None:
    print(f"Wrote {shards.folder}, with {subwords.size(shards.tokeniser()):,} subwords")
    for split in SPLITS:
        rows = shards.index[shards.items(split)]
        names = [shards.groups[book] for book in np.unique(rows["group"])]
        titles = f": {some_of(names)}" if names else ""
        print(f"  {split}: {rows['length'].sum():,} sentences of {len(names):,} books{titles}")
    if not passages.held_out_books(shards):
        needed = passages.MIN_BOOK_SENTENCES
        print(f"  --task next needs a dev and a test book of {needed} sentences; one lacks")
    print_left_out(shards.manifest.left_out)
    if strays:
        print(f"  skipped: {len(strays):,} files that are not books: {some_of(strays)}")

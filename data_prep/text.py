"""A folder of books, each a .txt file."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cpc import subwords
from cpc.data import books, passages
from cpc.data.files.folders import find_files, print_left_out, some_of, work_ahead
from cpc.data.files.splitting import split_files
from cpc.data.shards import Shards
from cpc.data.shards.manifest import SPLITS
from cpc.data.shards.writer import Sample, ShardWriter, fingerprint
from cpc.errors import InputError

BOOK = re.compile(r"(.*/)?(?!(readme|licen[cs]e)\.txt)[^/]*\.txt", re.IGNORECASE)
LEAST_VOCABULARY = 1000
TOKENISER_BYTES = 2**26  # The tokeniser learns from an even sample of about this much text.


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, help="the folder of books; it is only read")
    add("out", type=Path, help="a new folder for the shards")
    add("--vocabulary", type=int, default=8000, help="subwords to learn (default %(default)s)")
    add("--language", default="en", help="a code, for the abbreviations that end no sentence")
    add("--lines", action="store_true", help="take each line for a sentence, as in subtitles")
    add("--seed", type=int, default=0, help="for the draw of dev and test books")
    add("--skip_bad", action="store_true", help="leave out files that are not text")


def run(options: Namespace) -> None:
    if not LEAST_VOCABULARY <= options.vocabulary <= subwords.MAX_VOCABULARY or options.seed < 0:
        raise InputError(
            f"keep --vocabulary from {LEAST_VOCABULARY:,} to {subwords.MAX_VOCABULARY:,}, "
            "and --seed from 0 up."
        )
    if not re.fullmatch(r"[a-z]{2,3}", options.language):
        raise InputError(f"--language {options.language} is no code; give one such as en or de.")
    writer = ShardWriter(options.out, [passages.TEXT, passages.TOKENS])
    if not options.source.is_dir():
        raise InputError(f"{options.source} is not a folder; give the folder that holds the books.")
    files = find_files(options.source, ("",))
    samples, left_out = _survey(options, list(filter(BOOK.fullmatch, files)))
    if not samples:
        raise InputError(f"{options.source} holds no book; give a folder of .txt files.")
    drawn = split_files(np.zeros(len(samples), int), np.arange(len(samples)), options.seed)
    splits = {name: SPLITS[split] for name, split in zip(samples, drawn, strict=True)}
    training = (each for name in samples if splits[name] == "train" for each in samples[name])
    try:
        tokeniser = subwords.train(training, options.vocabulary)
    except RuntimeError as error:
        raise InputError(
            f"no subwords could be learned ({str(error).rpartition('] ')[2].strip('. ')}); "
            "raise --vocabulary, or add text."
        ) from error
    with writer:
        writer.write(_passages(options, splits, tokeniser))
        writer.finish("text", {"book": list(splits)}, left_out, tokeniser=tokeniser)
    _print_summary(Shards(options.out), [each for each in files if not BOOK.fullmatch(each)])


def _sentences(options: Namespace, name: str) -> list[str]:
    if options.lines:
        return list(filter(str.strip, books.read_each_line(options.source / name)))
    return books.read_sentences(options.source / name, language=options.language)


def _survey(options: Namespace, names: list[str]) -> tuple[dict[str, list[str]], dict[str, str]]:
    """A sample of each usable book's sentences, and the reason for leaving out any other."""
    paths = filter(Path.is_file, map(options.source.joinpath, names))
    stride = 1 + sum(path.stat().st_size for path in paths) // TOKENISER_BYTES
    samples, left_out, firsts = {}, {}, dict[int, str]()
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
        elif (first := firsts.setdefault(fingerprint(" ".join(sentences).encode()), name)) != name:
            left_out[name] = f"is a copy of {first}"
        else:
            samples[name] = sentences[::stride]
    return samples, left_out


def _passages(options: Namespace, splits: dict[str, str], tokeniser: bytes) -> Iterator[Sample]:
    def read(name: str) -> list[tuple[int, dict[str, bytes]]]:
        sentences = _sentences(options, name)
        tokens, count = subwords.encode(tokeniser, sentences), len(sentences)
        edges = np.linspace(0, count, 1 - count // -passages.SENTENCES).round().astype(int)
        spans = map(slice, edges[:-1], edges[1:])
        return [(len(tokens[s]), passages.encode(sentences[s], tokens[s])) for s in spans]

    numbers = {name: number for number, name in enumerate(splits)}
    for name, job in work_ahead(read, sorted(splits, key=lambda name: SPLITS.index(splits[name]))):
        for length, members in job.result():
            own = fingerprint(members[passages.TEXT])
            yield Sample(name, splits[name], length, {**members}, own, group=numbers[name])


def _print_summary(shards: Shards, strays: list[str]) -> None:
    print(f"Wrote {shards.folder}, with {subwords.size(shards.tokeniser()):,} subwords")
    for split in SPLITS:
        rows = shards.index[shards.items(split)]
        names = [shards.manifest.classes["book"][each] for each in np.unique(rows["group"])]
        titles = f": {some_of(names)}" if names else ""
        print(f"  {split}: {rows['length'].sum():,} sentences of {len(names):,} books{titles}")
    if not passages.held_out_books(shards):
        print(f"  --task next needs a dev and a test book of {passages.LONG} sentences; one lacks")
    print_left_out(shards.manifest.left_out)
    if strays:
        print(f"  passed over: {len(strays):,} files that are no books: {some_of(strays)}")

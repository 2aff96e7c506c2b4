"""A folder of speech to shards: what the speech scripts in data_prep have in common."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpc.data import audio, phones
from cpc.data.folders import find_files, work_ahead
from cpc.data.lists import AUDIO_SUFFIXES, UNREADABLE_SUFFIXES, Names, read_alignments, read_list
from cpc.data.manifest import SPLITS
from cpc.data.shards import Shards
from cpc.data.splits import TEST_SHARE, hold_out
from cpc.data.writer import Sample, ShardWriter
from cpc.errors import InputError


class Recording(NamedTuple):
    name: str  # Its path within the source folder.
    split: str
    speaker: int
    labels: NDArray[np.int16] | None


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=Path, help="the folder of audio; it is only read")
    parser.add_argument("out", type=Path, help="a new folder for the shards")
    parser.add_argument("--alignments", type=Path, help="lines of a name and a phone every 10 ms")
    parser.add_argument("--train_list", type=Path, help="the files to train on, one name a line")
    parser.add_argument(
        "--test_list", type=Path, help="the files to test on (default: a tenth of each speaker's)"
    )
    parser.add_argument(
        "--skip_bad", action="store_true", help="leave out corrupt or mislabelled files and go on"
    )


def prepare(options: Namespace, speaker_of: Callable[[str], str]) -> None:
    """Write the shards and print a summary. `speaker_of` maps a relative path to a speaker."""
    writer = ShardWriter(options.out, [audio.AUDIO, phones.PHONES])
    speakers = {name: speaker_of(name) for name in _find_audio(options.source)}
    names = Names(speakers)
    alignments = read_alignments(options.alignments, names) if options.alignments else {}
    splits = _choose_splits(options, speakers, names)
    left_out = {name: "is in neither list" for name in speakers if name not in splits}

    classes = {"speaker": sorted({speakers[name] for name in splits})}
    if alignments:
        highest = max(int(labels.max(initial=0)) for labels in alignments.values())
        classes["phone"] = [str(number) for number in range(highest + 1)]
    numbers = {speaker: number for number, speaker in enumerate(classes["speaker"])}
    recordings = [
        Recording(name, splits[name], numbers[speakers[name]], alignments.get(name))
        for name in sorted(splits, key=lambda name: (SPLITS.index(splits[name]), name))
    ]
    with writer:
        writer.write(_samples(options, recordings, left_out))
        if all(each.name in left_out for each in recordings if each.split == "train"):
            name = recordings[0].name
            raise InputError(
                f"no file is left to train on: {options.source / name} {left_out[name]}."
            )
        writer.finish("audio", classes, left_out)
    _print_summary(Shards(options.out))


def _find_audio(source: Path) -> list[str]:
    if not source.is_dir():
        raise InputError(f"{source} is not a folder; give the folder that holds the audio.")
    if not (names := find_files(source, AUDIO_SUFFIXES + UNREADABLE_SUFFIXES)):
        raise InputError(f"{source} holds no audio; give a folder of FLAC or WAV files.")
    return names


def _choose_splits(options: Namespace, speakers: dict[str, str], names: Names) -> dict[str, str]:
    if not options.train_list and not options.test_list:
        groups = np.unique(list(speakers.values()), return_inverse=True)[1]
        is_test = hold_out(groups, share=TEST_SHARE, seed=0)
        return {
            name: "test" if test else "train" for name, test in zip(speakers, is_test, strict=True)
        }
    if not options.train_list or not options.test_list:
        raise InputError("give both --train_list and --test_list, or neither.")
    splits: dict[str, str] = {}
    for split, path in ("train", options.train_list), ("test", options.test_list):
        listed, unknown = read_list(path, names)
        if both := listed & splits.keys():
            raise InputError(f"{min(both)} is in {options.train_list} and {path}; keep it in one.")
        if unknown:
            print(f"{path}: {len(unknown):,} lines name no audio file, the first {unknown[0]!r}")
        splits |= dict.fromkeys(listed, split)
    return splits


def _samples(
    options: Namespace, recordings: list[Recording], left_out: dict[str, str]
) -> Iterator[Sample]:
    """Decode on all cores, in order, and note in `left_out` what cannot be used."""
    for recording, job in work_ahead(partial(_decode, options.source), recordings):
        try:
            sample = job.result()
        except InputError as error:
            if not options.skip_bad:
                path = options.source / recording.name
                raise InputError(f"{path} {error}; mend it, or pass --skip_bad.") from error
            left_out[recording.name] = str(error)
            continue
        if sample.length < phones.LABEL_WINDOW:
            left_out[recording.name] = f"has {sample.length} samples, under one 25 ms frame"
        else:
            yield sample


def _decode(source: Path, recording: Recording) -> Sample:
    waveform = audio.read_file(source / recording.name)
    members = {audio.AUDIO: audio.encode(waveform)}
    expected = phones.label_count(len(waveform))
    if recording.labels is not None and expected > 0:
        # Resampling can move the count by one; more means other audio, or another framing.
        if abs(len(recording.labels) - expected) > 1:
            raise InputError(
                f"has {len(recording.labels)} labels where its {len(waveform)} samples need "
                f"{expected}, one for each 25 ms window every 10 ms"
            )
        members[phones.PHONES] = phones.encode(recording.labels[:expected])
    return Sample(recording.name, recording.split, recording.speaker, len(waveform), members)


def _print_summary(shards: Shards) -> None:
    print(f"Wrote {shards.folder}")
    for split in SPLITS:
        rows = shards.index[shards.items(split)]
        speakers = len(set(rows["group"]))
        hours = rows["length"].sum() / audio.SAMPLE_RATE / 3600
        print(
            f"  {split}: {len(rows):,} files, {hours:.2f} hours, {speakers} speakers, "
            f"{np.count_nonzero(rows[f'{phones.PHONES}_size']):,} files with phone labels"
        )
    print(f"  left out: {len(shards.manifest.left_out):,} files")
    for name, reason in shards.manifest.left_out.items():
        print(f"    {name} {reason}")

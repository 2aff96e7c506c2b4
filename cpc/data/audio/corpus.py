"""A folder of audio to shards: what the speech scripts in data_prep have in common."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

from cpc.data import audio_splits
from cpc.data.audio import decoding, phones, waveforms
from cpc.data.audio.alignments import Alignments, read_alignments
from cpc.data.audio.options import require_consistent
from cpc.data.file_labels import read_file_labels
from cpc.data.files.folders import describe_strays, find_files, print_left_out, some_of, work_ahead
from cpc.data.files.names import Names
from cpc.data.files.tables import class_names
from cpc.data.shards import Shards
from cpc.data.shards.manifest import NO_LABEL, SPLITS
from cpc.data.shards.writer import Member, Sample, ShardWriter, fingerprint
from cpc.errors import InputError, writing_to

MEMORY_BYTES = 2**22  # A longer recording waits its turn on disk.


class Recording(NamedTuple):
    name: str  # Its path within the source folder.
    split: str
    speaker: int
    label: int
    alignment: phones.Framed | phones.Timed | None


def prepare(options: Namespace, speaker_of: Callable[[str], str]) -> None:
    """Write the shards and print a summary. `speaker_of` maps a relative path to a speaker."""
    require_consistent(options)
    writer = ShardWriter(options.out, [waveforms.AUDIO, phones.PHONES])
    found, strays = _find_audio(options)
    recordings, classes = _describe(options, {name: speaker_of(name) for name in found})
    left_out = dict.fromkeys(sorted({*found} - {e.name for e in recordings}), "is in no list")
    with writer, writing_to(options.out):
        writer.write(_without_leaks(options, recordings, left_out))
        if all(each.name in left_out for each in recordings if each.split == "train"):
            name = recordings[0].name
            raise InputError(
                f"no file is left to train on: {options.source / name} {left_out[name]}."
            )
        writer.finish("audio", classes, left_out)
    _print_summary(Shards(options.out), strays)


def _find_audio(options: Namespace) -> tuple[list[str], list[str]]:
    """The audio files, and all the others."""
    if not (source := options.source).is_dir():
        raise InputError(f"{source} is not a folder; give the folder that holds the audio.")
    names = find_files(source, ("",))
    strays = [name for name in names if not name.lower().endswith(decoding.SUFFIXES)]
    if len(strays) == len(names):
        only = f", only {describe_strays(strays)}" if strays else ""
        raise InputError(f"{source} holds no audio{only}; give a folder of FLAC or WAV files.")
    return sorted({*names} - {*strays}), strays


def _describe(
    options: Namespace, speakers: dict[str, str]
) -> tuple[list[Recording], dict[str, list[str]]]:
    """The recordings in the order in which they are written, and the classes of each task."""
    names, alignments = Names(speakers), Alignments([], {})
    if options.alignments:
        alignments = read_alignments(
            options.alignments,
            names,
            tiers=options.tier or (),
            phone_names=options.phone_names,
            plain=options.plain_phones,
        )
    labels = read_file_labels(options.labels, names, options.label_column) if options.labels else {}

    if lists := {each: path for each in SPLITS if (path := getattr(options, f"{each}_list"))}:
        splits = audio_splits.from_lists(lists, names)
    elif options.by_speaker:
        splits = audio_splits.by_speaker(speakers, seed=options.seed or 0)
    else:
        kinds = {  # Each gets its share of every split.
            name: repr([name in alignments.of, labels.get(name), name in labels or speaker])
            for name, speaker in speakers.items()
        }
        splits = audio_splits.by_file(options.source, kinds, seed=options.seed or 0)

    classes = {
        "speaker": sorted({speakers[name] for name in splits}),
        "phone": alignments.classes,
        "label": class_names(options.labels, (labels[name] for name in splits if name in labels)),
    }
    speaker, label = ({name: n for n, name in enumerate(classes[t])} for t in ("speaker", "label"))
    recordings = [
        Recording(
            name,
            splits[name],
            speaker[speakers[name]],
            label[labels[name]] if name in labels else NO_LABEL,
            alignments.of.get(name),
        )
        for name in sorted(splits, key=lambda name: (SPLITS.index(splits[name]), name))
    ]
    return recordings, {task: each for task, each in classes.items() if each}


def _without_leaks(
    options: Namespace, recordings: list[Recording], left_out: dict[str, str]
) -> Iterator[Sample]:
    """In a split of our own drawing, a recording that decodes as an earlier one joins its split."""
    splits: dict[int, str] = {}
    moves = {}
    for sample in _samples(options, recordings, left_out):
        split = splits.setdefault(sample.fingerprint, sample.split)
        if split == sample.split or options.train_list:
            yield sample
        else:
            moves[sample.name] = split
    moved = [each._replace(split=moves[each.name]) for each in recordings if each.name in moves]
    yield from _samples(options, sorted(moved, key=lambda each: each.split), left_out)


def _samples(
    options: Namespace, recordings: list[Recording], left_out: dict[str, str]
) -> Iterator[Sample]:
    """Decode on all cores, in order, and note in `left_out` what cannot be used."""
    for recording, job in work_ahead(partial(_decode, options), recordings):
        try:
            sample = job.result()
        except InputError as error:
            if not options.skip_bad:
                path = options.source / recording.name
                raise InputError(f"{path} {error}, or pass --skip_bad.") from error
            left_out[recording.name] = str(error)
            continue
        if sample.length < phones.LABEL_WINDOW:
            left_out[recording.name] = f"has {sample.length} samples, under one 25 ms frame"
        else:
            yield sample


class _Decoded(SpooledTemporaryFile[bytes]):
    """A decoded recording. It closes itself, since some are decoded ahead and never written."""

    def __del__(self) -> None:
        self.close()


def _decode(options: Namespace, recording: Recording) -> Sample:
    name, split, speaker, label, alignment = recording
    if (path := options.source / name).is_file() and path.stat().st_size > MEMORY_BYTES:
        waveforms.require_storable(decoding.declared_samples(path))
    sound = _Decoded(MEMORY_BYTES, dir=options.out)
    samples = waveforms.write(decoding.read_file(path), sound)
    members: dict[str, Member] = {waveforms.AUDIO: sound}
    if alignment is not None and samples >= phones.LABEL_WINDOW:
        frames = alignment.per_frame(samples)
        members |= {phones.PHONES: phones.encode(frames)} if (frames != NO_LABEL).any() else {}
    return Sample(name, split, samples, members, fingerprint(sound), speaker, label)


def _print_summary(shards: Shards, strays: list[str]) -> None:
    print(f"Wrote {shards.folder}")
    classes, rows = shards.manifest.classes, {s: shards.index[shards.items(s)] for s in SPLITS}
    for split, own in ((split, own) for split, own in rows.items() if len(own) or split != "dev"):
        hours = own["length"].sum() / waveforms.SAMPLE_RATE / 3600
        figures = [
            f"{len(own):,} files",
            f"{hours:.2f} hours" if hours > 0.1 else f"{3600 * hours:.0f} s",
            f"{len({*own['group']})} speakers",
        ]
        aligned, labelled = own[f"{phones.PHONES}_size"] > 0, own["label"] != NO_LABEL
        figures += [f"{aligned.sum():,} files with phone labels"] * ("phone" in classes)
        figures += [f"{labelled.sum():,} files with a class"] * ("label" in classes)
        print(f"  {split}: {', '.join(figures)}")
    for task, names in classes.items():
        print(f"  {task}s ({len(names):,}): {some_of(names)}")
    test = rows["test"]
    tested = {"speaker": len(test), "label": (test["label"] != NO_LABEL).any()}
    tested["phone"] = test[f"{phones.PHONES}_size"].any()
    if untested := [task for task in classes if not tested[task]]:
        print(
            f"  no {' or '.join(untested)} probe is possible, as the test split has no such files"
        )
    if copies := len(shards.copies_in_test()):
        print(f"  {copies:,} test files are copies of training files")
    print(f"  left out: {len(shards.manifest.left_out):,} files")
    print_left_out(shards.manifest.left_out)
    if strays:
        print(f"  passed over: {describe_strays(strays)}")

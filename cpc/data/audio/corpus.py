"""The preparation of a folder of audio, which the speech scripts in data_prep share."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cpc.data.audio import decoding, kaldi, waveforms
from cpc.data.audio.alignments import Alignments, read_alignments
from cpc.data.audio.packing import RecordingPacker
from cpc.data.audio.transcripts import read_transcripts
from cpc.data.files.catalogue import Catalogue
from cpc.data.files.folders import describe_strays, find_files
from cpc.data.files.items import Item
from cpc.data.files.options import add_catalogue_options
from cpc.data.files.plan import plan_splits
from cpc.data.files.titles import FACTS
from cpc.data.preparing import write_shards
from cpc.data.shards import Integers, Shards, ShardWriter
from cpc.data.shards.manifest import PHONES, TRANSCRIPT
from cpc.data.summary import print_summary
from cpc.errors import InputError, writing_to

# The paths of these corpora give their labels, speakers or groups.
KNOWN_PATTERNS = [
    re.compile(r"(?P<label>[^/]+)/(?P<speaker>[0-9a-f]{8})_nohash_\d+$"),  # Speech Commands
    re.compile(r"(?i)(?:^|/)DR\d/(?P<speaker>[^/]+)/S[AIX]\d+[^/]*$"),  # TIMIT
    re.compile(r"(?P<speaker>id\d{5})/(?P<group>[\w-]{11})/\d{5}$"),  # VoxCeleb
    re.compile(r"(?P<speaker>[ps]\d+)/(?P<group>[ps]\d+_\d+)_mic\d$"),  # VCTK
]


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options that `prepare` reads."""
    add = parser.add_argument
    add("source", type=Path, help="the folder of audio, or of Kaldi's wav.scp; it is only read")
    add("out", type=Path, help="a new folder for the shards")
    add("--skip_bad", action="store_true", help="leave out unreadable or mislabelled files")
    add("--class_folders", action="store_true", help="treat folders as classes, not as speakers")

    add = parser.add_argument_group("phones").add_argument
    add("--alignments", type=Path, help="a folder of labels, a .ctm, or the paper's file")
    add("--tier", action="append", help="a TextGrid tier, or a pattern (default: that of phones)")
    add("--phone_names", type=Path, help="for numbered phones, lines of a name and its number")
    add("--plain_phones", action="store_true", help="treat AH0, AH1 and AH1_B all as AH")
    add_catalogue_options(parser, [*FACTS, "start", "end"])


def prepare(options: Namespace, speaker_of: Callable[[str], str] | None = None) -> None:
    """Write the shards and print a summary. `speaker_of` maps a relative path to a speaker."""
    for name in "tier", "phone_names", "plain_phones":
        if getattr(options, name) and not options.alignments:
            raise InputError(f"--{name} does nothing alone; add --alignments.")
    writer = ShardWriter(options.out, [waveforms.AUDIO, PHONES, TRANSCRIPT])

    catalogue, other_files = _find_audio(options)
    if speaker_of:
        catalogue.in_paths["speaker"] = [speaker_of(item.name) for item in catalogue.items]
    catalogue.read_tables(options.labels, other_files)
    read_transcripts(catalogue, other_files)
    phone_classes, alignments = _read_alignments(catalogue)
    catalogue.finish()
    if alignments and not any(item.name in alignments for item in catalogue.items):
        raise InputError("--alignments label whole files, not segments; pass --start_column none.")
    plan = plan_splits(catalogue, alignments)

    packer = RecordingPacker(options.source, options.out, alignments, skip_bad=options.skip_bad)
    with writer, writing_to(options.out):
        packer.decode_segmented(plan.items)
        write_shards(
            writer,
            "audio",
            catalogue,
            plan,
            packer.pack,
            other_classes={"phone": phone_classes},
            always_has_speakers=True,
        )
    shards = Shards(options.out)
    print_summary(shards, catalogue, plan, partial(_describe_amount, shards), other_files)


def _find_audio(options: Namespace) -> tuple[Catalogue, list[str]]:
    """Return a catalogue of the recordings with what their paths say, and all the other files."""
    source = options.source
    if not source.is_dir():
        raise InputError(f"{source} is not a folder; give the folder that holds the audio.")
    names = find_files(source, ("",))
    recordings = [name for name in names if name.lower().endswith(decoding.SUFFIXES)]
    others = [name for name in names if not name.lower().endswith(decoding.SUFFIXES)]
    scripts = [name for name in others if re.fullmatch(r"([^/]*/)?wav\.scp", name)]
    if "wav.scp" in scripts or (scripts and not recordings):
        items = kaldi.read_folders(source, ["wav.scp"] if "wav.scp" in scripts else scripts)
        return Catalogue(items, options, decoding.SUFFIXES), []
    if not recordings:
        only = f", only {describe_strays(others)}" if others else ""
        raise InputError(f"{source} holds no audio{only}; give a folder of FLAC or WAV files.")
    items = [Item(name, file=name) for name in recordings]
    catalogue = Catalogue(items, options, decoding.SUFFIXES)
    catalogue.read_paths("label" if options.class_folders else "speaker", KNOWN_PATTERNS)
    return catalogue, others


def _read_alignments(catalogue: Catalogue) -> Alignments:
    options = catalogue.options
    if not options.alignments:
        return Alignments([], {})
    return read_alignments(
        options.alignments,
        catalogue.names,
        tiers=options.tier or (),
        phone_names=options.phone_names,
        plain=options.plain_phones,
    )


def _describe_amount(shards: Shards, items: Integers) -> str:
    seconds = shards.index["length"][items].sum() / waveforms.SAMPLE_RATE
    duration = f"{seconds / 3600:.2f} hours" if seconds > 360 else f"{seconds:.0f} s"
    description = f"{len(items):,} files, {duration}"
    transcribed = (shards.index[f"{TRANSCRIPT}_size"][items] > 0).sum()
    if transcribed:
        description += f", {transcribed:,} transcribed"
    return description

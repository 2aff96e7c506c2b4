"""Time and peak memory of what a user waits for, on a small input and one ten times larger.

It makes its own data. Run it on an idle machine.
"""

import argparse
import os
import tarfile
import tempfile
from pathlib import Path

import soundfile
from commands import Finished, cpc, fit, print_header, print_row, python, synthesise

HOURS_OF_BASE = 0.25
LOADER = """
import sys, time, torch
from cpc.data.decoders import AudioWindows
from cpc.data.loading.module import ShardDataModule
torch.set_num_threads(1)
batches = ShardDataModule(sys.argv[1], AudioWindows(), batch_size=8).batches()
start = time.perf_counter()
for number in range(5000):
    batches[number]
print(f"{40000 / (time.perf_counter() - start):,.0f} windows a second")
"""
STREAM = """
import itertools, sys, time
from cpc.data.loading.streaming import sources
from cpc.data.loading.streaming import stream
from cpc.data.decoders import AudioWindows
found = sources.inspect_shards(sources.find_locations(sys.argv[1]))
parts = stream.share_of_rank(found, rank=0, world_size=1, seed=0)
start = time.perf_counter()
options = dict(batch_size=8, buffer_bytes=2**29, seed=(0,), position=stream.Position())
for _ in itertools.islice(stream.Stream(parts, AudioWindows(), **options), 5000):
    pass
print(f"{40000 / (time.perf_counter() - start):,.0f} windows a second")
"""
LOSS = """
import resource, sys, time, torch
from cpc.contrast import Objective
from cpc.hardware import keep_freed_memory
keep_freed_memory()
objective, batch, bf16 = Objective(512, 256), int(sys.argv[1]), sys.argv[2] == "bf16"
def step(c, z):
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        loss = objective(c, z).loss
    loss.backward()
def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
c, z = (torch.randn(batch, 128, dim, requires_grad=True) for dim in (256, 512))
step(c[:1].detach(), z[:1].detach())
before, start = peak(), time.perf_counter()
step(c, z)
print(f"the loss alone: {time.perf_counter() - start:.2f} s, {peak() - before:.0f} MB")
"""


def flac_corpus(base: Path, folder: Path, copies: int) -> Path:
    """Link `copies` of each file of `base` into `folder`, and return their alignments."""
    lines = []
    for line in (base / "phones.txt").read_text().splitlines():
        name, labels = line.split(" ", 1)
        if not (flac := base / f"{name}.flac").exists():
            soundfile.write(flac, *soundfile.read(base / f"{name}.wav"))
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for copy in range(copies):
            os.link(flac, folder / f"{name}-{copy}.flac")
            lines.append(f"{name}-{copy} {labels}\n")
    (folder / "phones.txt").write_text("".join(lines))
    return folder / "phones.txt"


def plain_tars(audio: Path) -> Path:
    """A tar of FLAC files for each speaker, as another tool would write."""
    (folder := audio.with_name(f"{audio.name}-tars")).mkdir()
    for speaker in audio.glob("speaker*"):
        with tarfile.open(folder / f"{speaker.name}.tar", "w", dereference=True) as archive:
            archive.add(speaker, speaker.name)
    return folder


def report(what: str, size: str, finished: Finished, *, with_output: bool = False) -> None:
    note = finished.output.splitlines()[-1] if with_output else ""
    print_row(what, size, f"{finished.seconds:.2f}", f"{finished.peak_megabytes:,.0f}", note)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, nargs="+", default=[1, 10])
    parser.add_argument("--batches", type=int, nargs="*", default=[8, 64])
    options = parser.parse_args()

    print_header("Command", "Input", "Seconds", "Peak MB", "Note")
    report("`cpc --help`", "", cpc("--help"))
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        synthesise(root / "base", speakers=9, utterances=8, seconds=HOURS_OF_BASE * 50)
        for hours in options.hours:
            audio, shards, run = (root / f"{name}{hours}" for name in ("audio", "shards", "run"))
            alignments = flac_corpus(root / "base", audio, round(hours / HOURS_OF_BASE))
            size = f"{hours:g} h"
            report(
                "`cpc prepare`",
                size,
                cpc("prepare", "audio", audio, shards, "--alignments", alignments, "--by_file"),
            )
            report("Loader, one core", size, python("-c", LOADER, shards), with_output=True)
            report("Streamed FLAC", size, python("-c", STREAM, plain_tars(audio)), with_output=True)
            report(
                "`cpc fit`, one step",
                size,
                fit("speech-fast", shards, run, "--trainer.max_steps", 1),
            )
            report(
                "`cpc probe`, phones", size, cpc("probe", run, "--data", shards, "--task", "phone")
            )
        for batch in options.batches:
            size, short = f"batch {batch}", ["--data.batch_size", batch, "--trainer.max_steps", 3]
            report(
                "`speech-paper`, 3 steps", size, fit("speech-paper", shards, root / size, *short)
            )
            for precision in "fp32", "bf16":
                report(
                    f"Its loss in {precision}",
                    size,
                    python("-c", LOSS, batch, precision),
                    with_output=True,
                )


if __name__ == "__main__":
    main()

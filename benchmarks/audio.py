"""Times `cpc embed` and `cpc prepare audio` on real speech. Run it on an idle machine."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from commands import cpc, fit, print_header, print_row

LONG_HOURS, PREPARED_HOURS, SMALL_FILES = 3, 10, (10_000, 100_000)


def embed(run: Path, source: Path, out: Path, seconds: float, start_up: float) -> list[object]:
    done = cpc("embed", run, source, "--out", out)
    shutil.rmtree(out)
    return [
        f"{seconds / 60:.0f}",
        f"{seconds / (done.seconds - start_up):.0f}",
        f"{done.peak_megabytes:.0f}",
    ]


def linked(files: list[Path], folder: Path, count: int) -> Path:
    for number in range(count):
        path = folder / f"speaker{number % 100}" / f"{number}.flac"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(files[number % len(files)].resolve())
    return folder


def time_embedding(files: list[Path], long: Path, small: list[Path], work: Path) -> None:
    cpc("prepare", "audio", linked(files, work / "few", 20), work / "shards")
    print_header("Recipe", "Input", "Minutes", "Times real time", "Peak, MB")
    for recipe, count in ("speech-fast", len(files)), ("speech-paper", len(files) // 8):
        run = work / recipe
        fit(recipe, work / "shards", run, "--trainer.max_steps", 1, "--data.held_out", 0)
        start_up = cpc("embed", run, small[0], "--out", run / "first").seconds
        inputs = {
            f"{count} utterances": linked(files, run / "utterances", count),
            f"{2 * count} clips of 0.5 s": linked(small, run / "clips", 2 * count),
            "One recording": long if recipe == "speech-fast" else None,
        }
        for name, source in inputs.items():
            if source:
                paths = [source] if source.is_file() else source.glob("*/*")
                seconds = sum(soundfile.info(each).duration for each in paths)
                print_row(recipe, name, *embed(run, source, work / "out", seconds, start_up))
        print(f"Start-up took {start_up:.1f} s")


def time_preparing(files: list[Path], long: Path, small: list[Path], work: Path) -> None:
    usual = np.mean([soundfile.info(each).duration for each in files])
    count = round(PREPARED_HOURS * 3600 / usual)
    inputs = {
        f"{PREPARED_HOURS} hours in {count:,} files": (files, count),
        f"{LONG_HOURS} hours in one file": ([long], 1),
        **{f"{count:,} clips of 0.5 s": (small, count) for count in SMALL_FILES},
    }
    print_header("Input", "Seconds", "Peak, MB")
    for name, (paths, count) in inputs.items():
        source = linked(paths, work / "source", count)
        # With lists, the links to one file do not count as copies to be moved.
        names = [f"{number}.flac\n" for number in range(count)]
        (work / "train").write_text("".join(names[count // 10 :]))
        (work / "test").write_text("".join(names[: count // 10]))
        lists = ["--train_list", work / "train", "--test_list", work / "test"] * (count > 1)
        done = cpc("prepare", "audio", source, work / "out", *lists)
        print_row(name, f"{done.seconds:.1f}", f"{done.peak_megabytes:.0f}")
        shutil.rmtree(source)
        shutil.rmtree(work / "out")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audio", type=Path, help="a folder of 16 kHz FLAC, such as LibriSpeech's")
    parser.add_argument("--only", choices=["embed", "prepare"])
    options = parser.parse_args()
    files = sorted(options.audio.rglob("*.flac"))
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        long, small = work / "long.flac", [work / f"{number}.flac" for number in range(100)]
        with soundfile.SoundFile(long, "w", 16_000, 1, compression_level=0) as sound:
            while sound.frames < LONG_HOURS * 3600 * 16_000:
                sound.write(soundfile.read(files[sound.frames % len(files)], dtype="int16")[0])
        for path, source in zip(small, files, strict=False):
            soundfile.write(path, soundfile.read(source, 8000, 8000)[0], 16_000)
        if options.only != "prepare":
            time_embedding(files, long, small, work)
        if options.only != "embed":
            time_preparing(files, long, small, work)


if __name__ == "__main__":
    main()

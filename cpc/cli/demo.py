"""Synthesise speech-like audio, pretrain on it with each loss, then evaluate and compare."""

import shlex
from importlib import import_module
from pathlib import Path

from cpc.cli.parser import Parser
from cpc.errors import InputError, writing_to
from cpc.files import exists

STEPS = 900
NOTICE_FILE = "SYNTHETIC.txt"
NEXT_STEPS = """
Open {page} in a browser.

That audio was synthetic, so these scores say nothing about real speech.
Next, on a part of LibriSpeech (https://www.openslr.org/12):

  cpc prepare librispeech LibriSpeech/train-clean-100 shards
  cpc sweep --config speech-fast --data.path shards --out sweeps/losses

For a phone probe, give `cpc prepare` phone labels with --alignments."""


def main(argv: list[str]) -> None:
    """Run `cpc demo`. A second run in the same folder does only what is left."""
    parser = Parser(prog="cpc demo", description=__doc__)
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("cpc-demo"),
        help="a folder for the audio, the runs and the report (default: %(default)s)",
    )
    out: Path = parser.parse_args(argv).out
    _claim_folder(out)
    _prepare_synthetic_speech(out / "audio", out / "shards")
    _compare_losses(out / "shards", out / "runs")
    print(NEXT_STEPS.format(page=out / "runs/report/index.html"))


def _claim_folder(out: Path) -> None:
    """Mark `out` as the demo's folder, unless it holds files that the demo did not write."""
    if exists(out) and any(out.iterdir()) and not exists(out / NOTICE_FILE):
        raise InputError(f"{out} holds other files; choose a new folder with --out.")
    out.mkdir(parents=True, exist_ok=True)
    (out / NOTICE_FILE).write_text("Written by `cpc demo`. The audio here is synthetic.\n")


def _prepare_synthetic_speech(audio: Path, shards: Path) -> None:
    from cpc.data.audio.synthetic import write_corpus
    from cpc.data.shards.manifest import MANIFEST

    if exists(shards / MANIFEST):
        return
    print(f"Writing synthetic speech, with known phones and speakers, to {audio}", flush=True)
    with writing_to(audio):
        alignments = write_corpus(audio)
    # As in the paper, the phone probe is tested on the same speakers that it is trained on.
    _show_and_run("prepare", "audio", audio, shards, "--alignments", alignments, "--by_file")


def _compare_losses(shards: Path, runs: Path) -> None:
    sweep = ["--seeds", 0, "--jobs", 3, "--out", runs]
    recipe = ["--config", "speech-small", "--data.path", shards, "--trainer.devices", 1]
    schedule = ["--trainer.max_steps", STEPS, "--model.evaluate_every", STEPS // 3]
    # In so few steps, the recipe's learning rate and negatives would leave NWJ 28 points of phone
    # accuracy behind the other losses.
    learning_rate = ["--model.learning_rate", 0.0007]
    negatives = ["--model.negatives", "batch", "--model.pool_size", 2]
    _show_and_run("sweep", *sweep, *recipe, *schedule, *learning_rate, *negatives)


def _show_and_run(command: str, *arguments: object) -> None:
    """Print a command as a user would type it, and run it in this process."""
    argv = [str(argument) for argument in arguments]
    print(f"\n$ cpc {command} {shlex.join(argv)}", flush=True)
    import_module(f"cpc.cli.{command}").main(argv)

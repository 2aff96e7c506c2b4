"""Synthesise speech-like audio, pretrain on it with each loss, probe the results and compare."""

import shlex
from importlib import import_module
from pathlib import Path

from cpc.cli.parser import Parser
from cpc.errors import InputError, writing_to
from cpc.files import exists

STEPS = 900
NOTICE = "SYNTHETIC.txt"
NEXT_STEPS = """
Open {page} in a browser.

That audio was synthetic, so these figures say nothing about real speech.
Next, on a part of LibriSpeech (https://www.openslr.org/12):

  cpc prepare librispeech LibriSpeech/train-clean-100 shards
  cpc sweep --config speech-fast --data.path shards --out sweeps/losses

For a phone probe, give `cpc prepare` phone labels with --alignments."""


def main(argv: list[str]) -> None:
    parser = Parser(prog="cpc demo", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("cpc-demo"), help="default: %(default)s")
    out: Path = parser.parse_args(argv).out
    if exists(out) and any(out.iterdir()) and not exists(out / NOTICE):
        raise InputError(f"{out} holds other files; choose a new folder with --out.")
    out.mkdir(parents=True, exist_ok=True)
    (out / NOTICE).write_text("Written by `cpc demo`. The audio here is synthetic.\n")
    audio, shards, runs = out / "audio", out / "shards", out / "runs"

    from cpc.data.audio.synthetic import write_corpus
    from cpc.data.shards.manifest import MANIFEST

    if not exists(shards / MANIFEST):
        print(f"Writing synthetic speech, with known phones and speakers, to {audio}", flush=True)
        with writing_to(audio):
            alignments = write_corpus(audio)
        # As in the paper, phones are tested on the voices that were trained on.
        _run("prepare", "audio", audio, shards, "--alignments", alignments, "--by_file")
    short = ["--trainer.max_steps", STEPS, "--model.evaluate_every", STEPS // 3]
    # At the recipe's own rate and negatives, NWJ trails by 28 points on phones in so few steps.
    gentle = ["--model.learning_rate", 0.0007, "--model.negatives", "batch", "--model.pool_size", 2]
    options = ["--config", "speech-small", "--data.path", shards, "--trainer.devices", 1]
    _run("sweep", "--seeds", 0, "--jobs", 3, "--out", runs, *options, *short, *gentle)
    print(NEXT_STEPS.format(page=runs / "report/index.html"))


def _run(command: str, *arguments: object) -> None:
    argv = [str(argument) for argument in arguments]
    print(f"\n$ cpc {command} {shlex.join(argv)}", flush=True)
    import_module(f"cpc.cli.{command}").main(argv)

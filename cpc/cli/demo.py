"""Synthesise speech-like audio, prepare it, pretrain on it and probe the result."""

import shlex
from importlib import import_module
from pathlib import Path

from cpc.cli.parser import Parser
from cpc.errors import InputError

STEPS = 1500
NOTICE = "SYNTHETIC.txt"
NEXT_STEPS = """
That audio was synthetic, so these figures say nothing about real speech.
Next, on a part of LibriSpeech (https://www.openslr.org/12):

  cpc prepare librispeech LibriSpeech/train-clean-100 shards
  cpc fit --config speech-fast --data.path shards --run_dir runs/a
  cpc probe runs/a --data shards --task speaker

For --task phone, give `cpc prepare` phone labels with --alignments."""


def main(argv: list[str]) -> None:
    parser = Parser(prog="cpc demo", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("cpc-demo"), help="default: %(default)s")
    out: Path = parser.parse_args(argv).out
    if out.exists() and any(out.iterdir()) and not (out / NOTICE).exists():
        raise InputError(f"{out} holds other files; choose a new folder with --out.")
    out.mkdir(parents=True, exist_ok=True)
    (out / NOTICE).write_text("Written by `cpc demo`. The audio here is synthetic.\n")
    audio, shards, run = out / "audio", out / "shards", out / "run"

    from cpc.data.manifest import MANIFEST
    from cpc.data.synthetic import write_corpus

    if not (shards / MANIFEST).exists():
        print(f"Writing synthetic speech, with known phones and speakers, to {audio}", flush=True)
        _run("prepare", "audio", audio, shards, "--alignments", write_corpus(audio))
    length = ["--trainer.max_steps", STEPS, "--trainer.devices", 1]
    _run("fit", "--config", "speech-small", "--data.path", shards, "--run_dir", run, *length)
    for task in "phone", "speaker":
        _run("probe", run, "--data", shards, "--task", task)
    print(NEXT_STEPS)


def _run(command: str, *arguments: object) -> None:
    argv = [str(argument) for argument in arguments]
    print(f"\n$ cpc {command} {shlex.join(argv)}", flush=True)
    import_module(f"cpc.cli.{command}").main(argv)

"""Runs the docs' commands and Python as they are written, on small stand-ins for their data."""

import re
import shlex
import shutil
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

from cpc.cli import main
from cpc.data.audio.synthetic import write_corpus
from cpc.tasks.probe.linear import evaluation
from tests.data.pictures import write_stripes
from tests.data.recordings import textgrid
from tests.data.stories import labelled, write_books, write_sets

ROOT = Path(__file__).parents[1]
SHORT = ["--trainer.max_steps", "2", "--data.batch_size", "4", "--trainer.devices", "1"]
ONE_RUN = ["--losses", "nwj", "--seeds", "0", "--tasks"]
SMALLER = {"fit": SHORT, "sweep": [*SHORT, *ONE_RUN]}


def follow(page):
    """Returns how many commands and blocks of Python it ran."""
    count, names = 0, {}
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        if kind == "python":
            exec(block, names)
            count += 1
        for line in block.replace("\\\n", "").splitlines() if kind == "sh" else ():
            if line.startswith("cpc "):
                _, *arguments = shlex.split(line, comments=True)
                assert main([*arguments, *SMALLER.get(arguments[0], [])]) == 0, line
                count += 1
    return count


@pytest.fixture
def speech(tmp_path, monkeypatch):
    """The phones of each recording, by its name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(evaluation, "MIN_STEPS", 10)
    lines = write_corpus(Path("recordings"), speakers=3, utterances=8, seconds=1).read_text()
    return {name: phones for name, *phones in map(str.split, lines.splitlines())}


def test_the_readme(speech):
    folder = Path("LibriSpeech/train-clean-100")
    folder.mkdir(parents=True)
    ids = {name: name.removeprefix("speaker").replace("/", "-1-") for name in speech}
    for name, own in ids.items():
        shutil.copy(f"recordings/{name}.wav", folder / f"{own}.wav")
    lines = [" ".join([ids[name], *phones]) for name, phones in speech.items()]
    Path("converted_aligned_phones.txt").write_text("\n".join(lines))
    Path("train_split.txt").write_text("\n".join(each for each in ids.values() if each[-1] != "0"))
    Path("test_split.txt").write_text("\n".join(each for each in ids.values() if each[-1] == "0"))
    write_stripes(Path("cifar10"), classes=2, train=10, test=2)
    write_books(Path("books"))
    for name in "xy":
        np.save(name, np.random.default_rng(ord(name)).normal(size=330))
    assert follow("README.md") >= 10


def test_your_own_audio(speech):
    for name, phones in speech.items():
        runs = [(phone, len(list(frames))) for phone, frames in groupby(phones)]
        ends = np.cumsum([frames for _, frames in runs]).tolist()
        tier = [((e - n) / 100, e / 100, phone) for (phone, n), e in zip(runs, ends, strict=True)]
        Path("textgrids", name).parent.mkdir(parents=True, exist_ok=True)
        Path("textgrids", f"{name}.TextGrid").write_text(textgrid(phones=tier))
    rows = [f"{name}.wav,{'calm' if number % 2 else 'cross'}" for number, name in enumerate(speech)]
    Path("labels.csv").write_text("\n".join(["file,label", *rows]))
    assert follow("docs/audio.md") >= 8
    assert len(list(Path("features").rglob("*.npy"))) == len(speech)


def test_sentences(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(
        SMALLER, "fit", [*SHORT, "--model.encoder.dim=16", "--model.context.dim=16"]
    )
    write_books(Path("books"))
    write_sets(Path("sentences"))
    Path("reviews.csv").write_text("\n".join(["text,label", *map(",".join, labelled())]))
    assert follow("docs/text.md") == 7


def test_agents(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert follow("docs/agents.md") == 4

"""Runs the docs' commands and Python as they are written, on small stand-ins for their data."""

import re
import shutil
import tomllib
from itertools import groupby
from pathlib import Path

import numpy as np

from tests.data.pictures import write_stripes
from tests.data.recordings import textgrid
from tests.data.stories import labelled, write_books, write_sets
from tests.pages import CODE_BLOCK, ROOT, SHORT, follow


def test_the_readme(speech):
    folder = Path("LibriSpeech/train-clean-100")
    folder.mkdir(parents=True)
    ids = {name: name.removeprefix("speaker").replace("/", "-1-") for name in speech}
    for name, utterance in ids.items():
        shutil.copy(f"recordings/{name}.wav", folder / f"{utterance}.wav")
    lines = [" ".join([ids[name], *phones]) for name, phones in speech.items()]
    Path("converted_aligned_phones.txt").write_text("\n".join(lines))
    tested = [utterance for utterance in ids.values() if utterance.endswith("0")]
    trained = [utterance for utterance in ids.values() if utterance not in tested]
    Path("train_split.txt").write_text("\n".join(trained))
    Path("test_split.txt").write_text("\n".join(tested))
    write_stripes(Path("cifar10"), classes=2, train=10, test=2)
    write_books(Path("books"))
    for name in "xy":
        np.save(name, np.random.default_rng(ord(name)).normal(size=330))
    assert follow("README.md") >= 10


def test_the_tutorial(speech):
    assert follow("docs/tutorial.md") == 8
    assert Path("sweeps/losses/report/index.html").is_file()
    assert len(list(Path("runs/first/probes").glob("speaker-*.json"))) == 1
    assert len(list(Path("features").rglob("*.npy"))) == len(speech)


def test_your_own_audio(speech):
    for name, phones in speech.items():
        tier = []
        start = 0
        for phone, frames in groupby(phones):
            end = start + len(list(frames))
            tier.append((start / 100, end / 100, phone))
            start = end
        Path("textgrids", name).parent.mkdir(parents=True, exist_ok=True)
        Path("textgrids", f"{name}.TextGrid").write_text(textgrid(phones=tier))
    rows = [f"{name}.wav,{'calm' if number % 2 else 'cross'}" for number, name in enumerate(speech)]
    Path("labels.csv").write_text("\n".join(["file,label", *rows]))
    assert follow("docs/audio.md") >= 8
    assert len(list(Path("features").rglob("*.npy"))) == len(speech)


def test_sentences(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_books(Path("books"))
    write_sets(Path("sentences"))
    Path("reviews.csv").write_text("\n".join(["text,label", *map(",".join, labelled())]))
    narrow = [*SHORT, "--model.encoder.dim=16", "--model.context.dim=16"]
    assert follow("docs/text.md", options={"fit": narrow}) == 7


def test_agents(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert follow("docs/agents.md") == 4


def test_links_lead_to_files_that_the_site_publishes():
    """`make docs` checks links to pages and images, but not those to other files."""
    site = tomllib.loads((ROOT / "zensical.toml").read_text())["project"]
    published = re.findall(r"^!/(.+)", site["exclude_docs"], re.MULTILINE)
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        prose = CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
            target = (page.parent / link).resolve()
            assert target.is_file(), f"{page.name} links to {link}, which is not a file"
            path = target.relative_to(ROOT.resolve())
            is_published = any(path.full_match(pattern) for pattern in published)
            assert is_published, f"{page.name} links to {link}; publish it in zensical.toml"

"""Has a release write one tiny file of every stored format, from synthetic input.

Run it with that release installed and unchanged, and name the archive after its commit:

    python tests/released/make.py tests/released/d2c83b0.tar.xz

An archive is never made again. It is what users have on their disks.
"""

import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import soundfile
from PIL import Image

TRAINER = "trainer: {max_steps: 6, log_every_n_steps: 2, accelerator: cpu, precision: 32-true}\n"
SPEECH = """
model:
  encoder: {init_args: {hidden: 8, dim: 4, bands: 16, band_mask: 4}}
  context: {init_args: {dim: 8}}
  steps: 2
  warmup_steps: 2
data: {decoder: {init_args: {window: 1600}}, batch_size: 4}
"""
WAVEFORM = """
model:
  encoder: {init_args: {channels: [4, 4, 4, 4, 4]}}
  context: {init_args: {dim: 8}}
  steps: 2
  loss: i_alpha
data: {decoder: {init_args: {window: 1600}}, batch_size: 2, held_out: 0}
"""
IMAGES = """
model:
  encoder: {init_args: {channels: [4, 8], kernels: [3, 2], patch: 8, stride: 4}}
  context: {init_args: {width: 4}}
  target_dim: 4
  warmup_steps: 2
  loss: nwj
data: {decoder: {init_args: {size: 16, resize: 16}}, batch_size: 8}
"""
TEXT = """
model:
  encoder: {init_args: {vocabulary: 1000, embedding: 2, dim: 8, embedding_rate: 1}}
  context: {init_args: {dim: 8}}
  learning_rate: 0.02
  warmup_steps: 2
data: {decoder: {init_args: {window: 8, tokens: 8}}, batch_size: 4}
"""
AGENT = """
model:
  encoder: {init_args: {dim: 4, hidden: 8}}
  context: {init_args: {dim: 8}}
data: {env: CartPole-v1, batch_size: 4}
"""
# Each kind of run: its recipe, the settings that shrink it, and its other options.
RUNS = {
    "speech": ("speech-fast", SPEECH, ["--data.path", "shards/audio", "--wandb", "released"]),
    "streamed": ("speech-paper", WAVEFORM, ["--data.path", "shards/audio/train-*.tar"]),
    "images": ("image-fast", IMAGES, ["--data.path", "shards/images"]),
    "text": ("text-fast", TEXT, ["--data.path", "shards/text"]),
    "agent": ("a2c-fast", AGENT, []),
}
PROBES = [
    ("speech", "shards/audio", "phone"),
    ("speech", "shards/audio", "speaker"),
    ("speech", "shards/audio", "label"),
    ("images", "shards/images", "label"),
    ("text", "shards/text", "next"),
    ("text", "inputs/sentences.csv", "label"),
]
EMBEDDED = {"speech": "inputs/audio/s0", "images": "inputs/images/val", "text": "inputs/few"}
STAIRCASE = ["--quick", "--parts", "staircase", "--tasks", "gaussian", "--critics", "separable"]


class Stop(pl.Callback):
    """Signals the run within its third step, as a scheduler would."""

    def on_before_backward(self, trainer, *_):
        if trainer.global_step == 2:
            os.kill(os.getpid(), signal.SIGTERM)


def cpc(*arguments, status=0):
    variables = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "OMP_NUM_THREADS": "1"}
    variables |= {"PYTHONPATH": str(Path(__file__).parent), "WANDB_HOST": "host"}
    result = subprocess.run([sys.executable, "-m", "cpc", *arguments], env=os.environ | variables)
    assert result.returncode == status, arguments


def new_file(name):
    path = Path("inputs", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_inputs():
    rng, time = np.random.default_rng(0), np.arange(3200) / 16000
    phones, labels = [], ["file,label"]
    for speaker, number in np.ndindex(2, 12):
        name = f"s{speaker}/{speaker}-{number}"
        pitch = (200 + 150 * speaker) * np.where(time < 0.1, 1, 3)
        wave = 0.1 * (1 + number % 2) * np.sin(2 * np.pi * pitch * time) + rng.normal(0, 0.01, 3200)
        soundfile.write(new_file(f"audio/{name}.wav"), wave, 16000)
        phones.append(name + " 0" * 9 + " 1" * 9)
        labels.append(f"{name}.wav,{['soft', 'loud'][number % 2]}")
    new_file("phones.txt").write_text("\n".join(phones))
    new_file("labels.csv").write_text("\n".join(labels))

    for label, number in np.ndindex(2, 14):
        stripes = np.sin(np.mgrid[:16, :16][label] + 7 * rng.random())
        pixels = (128 + stripes[..., None] * rng.uniform(40, 90, 3)).astype(np.uint8)
        split = "train" if number < 12 else "val"
        Image.fromarray(pixels).save(new_file(f"images/{split}/class{label}/{number}.png"))

    words = [first + vowel + "la" for first in "bdgklmn" for vowel in "aeiou"]
    for book in range(4):
        links = rng.choice(words, 151)
        lines = [f"The {links[n]} {rng.choice(words)} to {links[n + 1]}." for n in range(150)]
        new_file(f"books/book{book}.txt").write_text(" ".join(lines))
    new_file("few/one.txt").write_text(" ".join(lines[:5]))
    rows = [f"{words[n % 2]} {' '.join(rng.choice(words[2:], 2))},{'ab'[n % 2]}" for n in range(40)]
    new_file("sentences.csv").write_text("\n".join(["text,label", *rows]))

    x = rng.normal(size=400).astype(np.float32)
    np.save(new_file("x.npy"), x)
    np.save(new_file("y.npy"), x + rng.normal(0, 0.5, 400).astype(np.float32))


def write_everything():
    write_inputs()
    labels = ["--alignments", "inputs/phones.txt", "--labels", "inputs/labels.csv"]
    cpc("prepare", "audio", "inputs/audio", "shards/audio", *labels)
    cpc("prepare", "images", "inputs/images", "shards/images")
    cpc("prepare", "text", "inputs/books", "shards/text", "--vocabulary", "1000")
    for kind, (recipe, settings, options) in RUNS.items():
        overlay = new_file(f"{kind}.yaml")
        overlay.write_text(settings + TRAINER)
        fit = ["fit", "--config", recipe, "--config", overlay, *options]
        cpc(*fit, "--run_dir", f"finished/{kind}")
        cpc(*fit, "--run_dir", f"stopped/{kind}", "--trainer.callbacks", "make.Stop", status=143)
    for kind, data, task in PROBES:
        cpc("probe", f"finished/{kind}", "--data", data, "--task", task)
    for kind, source in EMBEDDED.items():
        cpc("embed", f"finished/{kind}", source, "--out", f"features/{kind}")
    cpc("mi", "estimate", "inputs/x.npy", "inputs/y.npy", "--out", "mi/estimate.json")
    cpc("mi", "benchmark", *STAIRCASE, "--bounds", "infonce", "--out", "mi/benchmark")
    cpc("compare", "finished", "--out", "report")
    # Pictures and W&B's logs are large, and nothing reads them back.
    for path in [*Path().glob("[fm]*/**/*.png"), *Path().glob("*/speech/wandb/**/*.log")]:
        path.unlink()
    Path("report/index.html").unlink()
    shutil.rmtree("finished/speech/wandb")


def anonymous(member):
    if member.issym():
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_everything()
        with tarfile.open(archive, "w:xz") as tar:
            for path in sorted(Path().iterdir()):
                tar.add(path, filter=anonymous)

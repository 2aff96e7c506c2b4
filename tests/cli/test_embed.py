import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

import cpc
from cpc import hear
from cpc.cli import main
from cpc.tasks.embed.arrays import ArrayWriter
from tests.data.recordings import write

LENGTHS = {"a/1.wav": 64000, "a/2.FLAC": 64159, "b/1.wav": 100_000, "b/t.1.wav": 500, "c.wav": 90}


def noise(samples, seed=0):
    return np.random.default_rng([seed, samples]).normal(0, 0.1, samples)


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, samples in LENGTHS.items():
        write(Path("in", name), noise(samples))
    for name in "notes.txt", "a/._1.wav":
        Path("in", name).write_text("no audio")


def embed(run, *arguments):
    assert main(["embed", str(run), *arguments, "--out", "out"]) == 0
    return written()


def written():
    paths = Path("out").rglob("*.npy")
    return {path.relative_to("out").as_posix(): np.load(path) for path in paths}


def offline(run, path):
    return cpc.load(run)(soundfile.read(path)[0][None])


@pytest.mark.parametrize("features", ["c", "z"])
def test_each_file_gets_the_features_that_it_has_alone(run, features, capsys):
    got = embed(run, "in", "--features", features)
    assert sorted(got) == ["a/1.npy", "a/2.npy", "b/1.npy", "b/t.1.npy", "c.npy"]
    assert got["c.npy"].shape == (0, got["a/1.npy"].shape[1])
    output, errors = capsys.readouterr()
    assert "c.wav is too short" in errors
    assert output.startswith("Skipped ")
    for name in list(LENGTHS)[:-1]:
        want = getattr(offline(run, f"in/{name}"), features)[0]
        array = got[str(Path(name).with_suffix(".npy"))]
        torch.testing.assert_close(torch.from_numpy(array), want, atol=1e-5, rtol=0)
    about = json.loads(Path("out/features.json").read_text())
    digest = hashlib.sha256((run / "checkpoints/last.ckpt").read_bytes()).hexdigest()
    assert (about["frame_rate"], about["first_frame_seconds"]) == (100, 0.005)
    assert (about["checkpoint_sha256"], about["features"]) == (digest, features)


def test_the_mean_is_over_a_files_own_frames(run, refusal):
    assert "c.wav" in refusal("embed", run, "in/c.wav", "--mean", "--out", "out")
    got = embed(run, "in/b/1.wav", "in/a/2.FLAC", "in/notes.txt", "--mean")
    assert sorted(got) == ["1.npy", "2.npy"]
    np.testing.assert_allclose(got["1.npy"], offline(run, "in/b/1.wav").c[0].mean(0), atol=1e-5)


def test_only_what_is_new_changed_or_damaged_is_done_again(run, capsys):
    before = embed(run, "in")
    write(Path("in/a/1.wav"), noise(64000, seed=1))
    Path("out/b/1.npy").write_bytes(b"cut")
    after = embed(run, str(shutil.move("in", "moved")))
    assert "Wrote 2 files of c to out, and 3 were done" in capsys.readouterr().out
    assert [name for name in before if not np.allclose(before[name], after[name], atol=1e-5)] == [
        "a/1.npy"
    ]


def test_nothing_is_mixed_or_overwritten(run, fit_arguments, refusal):
    assert "would both become 1.npy" in refusal("embed", run, "in/a", "in/b", "--out", "out")
    assert not Path("out").exists()
    before = embed(run, "in/a")
    np.save("out/t.1.npy", [1])
    assert main(fit_arguments("other", "--seed_everything", 1)) == 0
    for arguments, message in [
        (["other", "in/a"], "another checkpoint"),
        ([run, "in/a", "--features", "z"], "features=c"),
        ([run, "in/b/1.wav"], "a/1.wav; choose another --out"),
        ([run, "in/b/t.1.wav"], "t.1.npy is not known"),
        ([run, "in/notes.txt"], "takes audio"),
        ([run, "gone"], "does not exist"),
        ([run, "in/a", "--device", "cuda:99"], "use cpu"),
    ]:
        assert message in refusal("embed", *arguments, "--out", "out")
    np.testing.assert_equal(written(), before | {"t.1.npy": np.array([1])})


def test_a_bad_file_is_named_and_loses_no_other(run, capsys):
    before = embed(run, "in")
    shutil.rmtree("out/b")
    Path("in/a/1.wav").write_text("no longer audio")
    write(Path("in/cut.flac"), noise(190_000))
    Path("in/cut.flac").write_bytes(Path("in/cut.flac").read_bytes()[:-5000])
    assert main(["embed", str(run), "in", "--out", "out"]) == 1
    errors = capsys.readouterr().err
    assert "in/a/1.wav cannot be decoded" in errors and "in/cut.flac cannot be" in errors
    assert written().keys() == before.keys() - {"a/1.npy"} and not [*Path().rglob("*.partial")]
    np.testing.assert_allclose(written()["b/1.npy"], before["b/1.npy"], atol=1e-5)


def test_an_interruption_leaves_only_whole_files(run, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(ArrayWriter, "keep", interrupt)
        assert main(["embed", str(run), "in", "--out", "out"]) == 130
    assert not written() and not [*Path().rglob("*.partial")]
    assert len(embed(run, "in")) == len(LENGTHS)


def test_images_give_the_grid_of_their_centre(image_run):
    pixels = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
    Image.fromarray(pixels).save("in/picture.PNG")
    want = cpc.load(image_run)(pixels[None, 2:18, 7:23].transpose(0, 3, 1, 2)).z[0]
    np.testing.assert_allclose(embed(image_run, "in")["picture.npy"], want, atol=1e-5)


def test_it_needs_neither_lightning_nor_wandb(run):
    command = [sys.executable, "-X", "importtime", "-m", "cpc", "embed", run, "in", "--out", "out"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "pytorch_lightning" not in imports and "wandb" not in imports


def test_the_hear_api(run):
    model, audio = hear.load_model(str(run)), 0.1 * torch.randn(2, 70_000)
    c, milliseconds = hear.get_timestamp_embeddings(audio, model)
    torch.testing.assert_close(c, cpc.load(run)(audio).c, atol=1e-5, rtol=0)
    assert milliseconds.shape == c.shape[:2] and milliseconds[1, :2].tolist() == [5, 15]
    assert hear.get_scene_embeddings(audio, model).shape == (2, model.scene_embedding_size)

"""How files and options become a run's settings."""

import dataclasses

import pytest

from cpc import models
from cpc.cli import main
from cpc.cli.fit.run import FitCLI
from cpc.cli.fit.settings import SettingsCLI
from cpc.cli.fit.typos import refuse_typos
from cpc.cli.parser import options_of
from cpc.models.augmentation import Augmentation

BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n}: &a{n} {{{', '.join(f'k{k}: *a{n - 1}' for k in range(9))}}}\n" for n in range(1, 11)
)


@pytest.fixture
def with_file(fit_arguments, tmp_path):
    def arguments(content):
        path = tmp_path / "mine.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return fit_arguments(tmp_path / "a", "--config", path)

    return arguments


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("model:\n  loss: nwj\nmodel:\n  steps: 2\n", "line 3: model appears twice"),
        ("model: [", "not valid YAML"),
        (b"PK\x03\x04\xff", "not text in UTF-8"),
        ("- speech-fast", "holds no settings"),
        ("model: " + "{a: " * 2000 + "1" + "}" * 2000, "nested over 32 deep"),
        ("model: &m\n  encoder: *m\n", "model.encoder"),
        (BOMB, "expands to over 100,000 values"),
        ("#" * 2**21, "over 1 MB"),
        ("seed_everything: 010", "seed_everything is 010"),
        ("model:\n  learning_rate:\n", "learning_rate"),
        ("model:\n  learning_rate: null\n", "model.learning_rate has no value"),
        ("model:\n  pool_size:\n", "line 2: model.pool_size has no value"),
        ("seed_everything:", "seed_everything has no value"),
        ("trainer:\n#  max_steps: 5\nmodel: {loss: nwj}", "trainer has no value"),
        ("trainer: null\nmodel: {loss: nwj}", "trainer holds no settings"),
        ("model:\n  learning_rate:0.001\n", "a space after the colon"),
        ("model:\n  encoder:\n    init_args:\n      dim:\n", "dim"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_file_is_named_with_its_key(with_file, refusal, content, message):
    line = refusal(*with_file(content))
    assert "mine.yaml" in line and message in line


@pytest.mark.parametrize("content", ["", "# Nothing yet.\n", "\ufeff# Saved by Notepad.\r\n"])
def test_a_file_with_no_settings_changes_nothing(with_file, fit_arguments, tmp_path, content):
    plain = SettingsCLI(fit_arguments(tmp_path / "a")[1:]).settings()
    assert SettingsCLI(with_file(content)[1:]).settings() == plain


def test_a_duration_is_no_number_in_base_60(with_file, tmp_path, refusal):
    assert "DD:HH:MM:SS" in refusal(*with_file("trainer:\n  max_time: 12:00:00\n"))
    assert main(with_file("trainer:\n  max_time: 1:00:00:00\n")) == 0
    again = SettingsCLI([f"--config={tmp_path / 'a/config.yaml'}"]).settings()
    assert again["trainer"]["max_time"] == "1:00:00:00"


@pytest.mark.parametrize("by_file", [False, True])
def test_arguments_carry_over_to_another_class(with_file, fit_arguments, tmp_path, by_file):
    if by_file:
        arguments = with_file("model: {context: {class_path: cpc.models.TransformerContext}}")
    else:
        arguments = fit_arguments(tmp_path, "--model.context", "cpc.models.TransformerContext")
    assert SettingsCLI(arguments[1:]).settings()["model"]["context"]["init_args"]["dim"] == 32


class Mine(models.ImageEncoder):
    def __init__(self, width: int = 3, **options):
        super().__init__(dim=width, **options)

    def encode(self, patches):
        return patches.mean(dim=(2, 3))


@pytest.mark.parametrize(
    "name", ["ConvNetEncoder", "ResNetV2Encoder", "TorchvisionEncoder", f"{__name__}.Mine"]
)
def test_every_inherited_option_is_in_the_help_and_the_config(image_fit, tmp_path, capsys, name):
    options = {"patch", "stride", "greyscale", *(f.name for f in dataclasses.fields(Augmentation))}
    settings = SettingsCLI(image_fit(tmp_path, "--model.encoder", name)[1:]).settings()
    assert options <= settings["model"]["encoder"]["init_args"].keys()
    with pytest.raises(SystemExit):
        main(["fit", "--model.encoder.help", name])
    shown = capsys.readouterr().out
    assert all(f"--model.encoder.{option}" in shown for option in options)


def test_the_data_is_given_its_seed(fit_arguments, tmp_path):
    assert FitCLI(fit_arguments(tmp_path, "--seed_everything", 7)[1:]).datamodule.seed == 7


@pytest.mark.parametrize("recipe", ["speech-fast", "a2c-fast"])
def test_the_check_for_typos_lets_every_real_option_through(recipe):
    data = ["--data.path=.", "--data.held_out=0"] if recipe == "speech-fast" else []
    parser = SettingsCLI([f"--config={recipe}", "--run_dir=run", *data]).parser
    options = [option for option in options_of(parser) if option.startswith("--")]
    assert len(options) > 70
    for option in options:
        refuse_typos([f"--config={recipe}", f"{option}={recipe if option == '--config' else '.'}"])

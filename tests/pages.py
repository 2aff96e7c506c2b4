"""Runs the commands and Python of a page of the docs, as they are written.

pyproject.toml loads this module as a pytest plugin, so every test can use the `speech` fixture.
"""

import re
import shlex
import sys
from pathlib import Path

import pytest

from cpc.cli import main
from cpc.data.audio.synthetic import write_corpus

ROOT = Path(__file__).parents[1]
CODE_BLOCK = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)
FILE_NAME_COMMENT = re.compile(r"# (\w+\.(?:py|yaml))\n")

SHORT = ["--trainer.max_steps", "2", "--data.batch_size", "4", "--trainer.devices", "1"]
ONE_RUN = ["--losses", "nwj", "--seeds", "0", "--tasks"]
SMALLER = {"fit": SHORT, "sweep": [*SHORT, *ONE_RUN]}


def follow(page, *, options=None, replace=None):
    """Run the code blocks of `page` in order, in the current folder, and return how many ran.

    - In a `sh` block, each line that starts with `cpc` runs, must succeed, and counts as one.
    - A block whose first line is a comment such as `# my_models.py` or `# mine.yaml` is saved
      under that name. Later blocks and commands can import a module that was saved so.
    - Other `python` blocks run in one shared namespace. Blocks of other languages are skipped.

    Args:
        page: The path of a Markdown file, from the root of the repository.
        options: Arguments to append to each command, by its name. They replace those of `SMALLER`.
        replace: Text of the page to replace first, such as `{"max_steps=1000": "max_steps=2"}`.
    """
    text = (ROOT / page).read_text(encoding="utf-8")
    for old, new in (replace or {}).items():
        assert old in text, f"{page} does not contain {old!r}"
        text = text.replace(old, new)
    options = SMALLER | (options or {})

    count = 0
    namespace = {"__name__": "__main__"}
    saved_modules = []
    with pytest.MonkeyPatch.context() as patch:
        try:
            for language, code in CODE_BLOCK.findall(text):
                file_name = FILE_NAME_COMMENT.match(code)
                if file_name:
                    path = Path(file_name[1])
                    path.write_text(code, encoding="utf-8")
                    if path.suffix == ".py":
                        saved_modules.append(path.stem)
                        patch.syspath_prepend(Path.cwd())
                        sys.modules.pop(path.stem, None)  # Another test may have used the name.
                        __import__(path.stem)
                    count += 1
                elif language == "python":
                    exec(compile(code, f"<{page}>", "exec"), namespace)
                    count += 1
                elif language == "sh":
                    count += _run_commands(code, options)
        finally:
            for module in saved_modules:  # Another page may use the same name.
                sys.modules.pop(module, None)
    return count


def _run_commands(script, options):
    """Run the `cpc` commands of a shell script in this process, and return how many there were."""
    commands = [line for line in script.replace("\\\n", "").splitlines() if line.startswith("cpc ")]
    for command in commands:
        _, name, *arguments = shlex.split(command, comments=True)
        try:
            status = main([name, *arguments, *options.get(name, [])])
        except SystemExit as stop:  # The parser exits after --help and --print_config.
            status = stop.code or 0
        assert status == 0, command
    return len(commands)


@pytest.fixture
def speech(tmp_path, monkeypatch):
    """Move to an empty folder, write `recordings/` there, and return each recording's phones."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cpc.tasks.probe.linear.evaluation.MIN_STEPS", 10)
    lines = write_corpus(Path("recordings"), speakers=3, utterances=8, seconds=1).read_text()
    return {name: phones for name, *phones in map(str.split, lines.splitlines())}

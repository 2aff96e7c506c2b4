"""What every command shares: the help, and what happens when a pipe breaks."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager, redirect_stdout

import pytest

from cpc.cli import COMMANDS, main
from cpc.errors import InputError, writing_to


@contextmanager
def pipe_with_no_reader():
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    with os.fdopen(writing_end, "w") as pipe:
        yield pipe


def write_to_a_closed_socket():
    ours, theirs = socket.socketpair()
    theirs.close()
    with ours:
        ours.sendall(b"data")


def write_to_a_finished_child():
    with subprocess.Popen(["true"], stdin=subprocess.PIPE, bufsize=0) as child:
        child.wait()
        child.stdin.write(b"data")


def test_the_help_gives_the_purpose_and_then_the_commands_in_order(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit) as request:
        main([])
    assert request.value.code == 0
    text = " ".join(capsys.readouterr().out.split())
    assert text.index("self-supervised pretraining") < text.index("commands:")
    assert "linear evaluation" in text
    steps = ["demo", "prepare", "fit", "probe", "embed", "compare"]
    positions = [text.index(f"{name} {COMMANDS[name]}") for name in steps]
    assert positions == sorted(positions)


@pytest.mark.parametrize("unbuffered", ["", "1"], ids=["buffered", "unbuffered"])
@pytest.mark.parametrize("command", ["recipes", "--help", "--version", "embed --help"])
def test_a_closed_output_ends_a_command_quietly(command, unbuffered):
    with pipe_with_no_reader() as pipe:
        result = subprocess.run(
            [sys.executable, "-m", "cpc", *command.split()],
            stdout=pipe,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
        )
    assert (result.returncode, result.stderr) == (141, b"")


def test_a_closed_output_is_not_blamed_on_the_file_being_written(monkeypatch, capsys, tmp_path):
    def command(_):
        with writing_to(tmp_path):
            print("progress", flush=True)

    monkeypatch.setattr("cpc.cli.recipes.main", command)
    with pipe_with_no_reader() as pipe, redirect_stdout(pipe):
        assert main(["recipes"]) == 141
    assert not capsys.readouterr().err


@pytest.mark.parametrize("write", [write_to_a_closed_socket, write_to_a_finished_child])
def test_any_other_broken_pipe_is_an_error(write, monkeypatch, capsys):
    def command(_):
        print("This line waits in the buffer.")
        write()

    monkeypatch.setattr("cpc.cli.recipes.main", command)
    assert main(["recipes"]) == 1
    assert "Broken pipe" in capsys.readouterr().err
    with pipe_with_no_reader() as pipe, redirect_stdout(pipe):
        assert main(["recipes"]) == 1
    assert "Broken pipe" in capsys.readouterr().err


def test_a_closed_output_hides_no_error(monkeypatch, capsys):
    def command(_):
        print("This line waits in the buffer.")
        raise InputError("the input is bad.")

    monkeypatch.setattr("cpc.cli.recipes.main", command)
    with pipe_with_no_reader() as pipe, redirect_stdout(pipe):
        assert main(["recipes"]) == 1
    assert capsys.readouterr().err == "cpc: error: the input is bad.\n"


def test_a_command_needs_no_output_at_all():
    with redirect_stdout(None):
        assert main(["recipes"]) == 0

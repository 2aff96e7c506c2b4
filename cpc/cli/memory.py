"""Turns running out of memory into one line that says what to lower."""

import errno
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from cpc import cgroups
from cpc.errors import InputError

ADVICE = {
    "fit": "lower --data.batch_size, or raise --model.recompute",
    "probe": "lower --trainer.devices or --hidden",
    "embed": "embed fewer files at a time",
    "mi": "use fewer rows or columns",
    "sweep": "lower --jobs",
}
# torch reports a failed allocation as a RuntimeError, in the words of whichever library made it.
FAILED_ALLOCATION = re.compile(
    "can't allocate memory|not enough memory|out of memory|bad_alloc|ALLOC_FAILED"
)
# It waits for its input to close, and then speaks if the count in file $1 has changed meanwhile.
LAST_WORDS = """
trap '' INT TERM USR1
before=$(grep '^oom_kill ' "$1")
read -r status
[ "$status" = done ] || [ "$before" = "$(grep '^oom_kill ' "$1")" ] || echo "$2" >&2
"""


@contextmanager
def explaining_lack_of_memory(command: str) -> Iterator[None]:
    """Explain a failed allocation, and also a kill by the kernel, which no process can catch."""
    advice = f"{ADVICE[command]}, or " if command in ADVICE else ""
    message = f"`cpc {command}` ran out of memory; {advice}give the job more memory."
    try:
        with _last_words(f"cpc: error: {message}"):
            yield
    except (MemoryError, RuntimeError, OSError) as error:
        is_refusal = isinstance(error, OSError) and error.errno == errno.ENOMEM
        if isinstance(error, MemoryError) or is_refusal or FAILED_ALLOCATION.search(str(error)):
            raise InputError(message) from error
        raise


@contextmanager
def _last_words(line: str) -> Iterator[None]:
    """Have a small shell print `line` if the kernel kills a process of this job for its memory."""
    if (counter := cgroups.kill_counter()) is None:
        yield
        return
    command = ["/bin/sh", "-c", LAST_WORDS, "sh", str(counter), line]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as shell:
        status = b"failed\n"
        try:
            yield
            status = b"done\n"
        finally:
            shell.communicate(status)

"""Reports a lack of memory as one line that says which option to lower."""

import errno
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from cpc import cgroups
from cpc.errors import InputError

# What to try first, for each command.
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
# This script waits for a status on its input, which also closes if the command is killed. Unless
# the status is "done", it prints $2 if the count of kills in the file $1 has changed meanwhile.
WATCHDOG_SCRIPT = """
trap '' INT TERM USR1
before=$(grep '^oom_kill ' "$1")
read -r status
[ "$status" = done ] || [ "$before" = "$(grep '^oom_kill ' "$1")" ] || echo "$2" >&2
"""


@contextmanager
def explaining_lack_of_memory(command: str) -> Iterator[None]:
    """Say what to change if `cpc COMMAND` runs out of memory.

    A failed allocation becomes an `InputError`. If the kernel kills the process instead, a separate
    process prints the same message, because no process can catch its own kill.
    """
    advice = "give the job more memory"
    if command in ADVICE:
        advice = f"{ADVICE[command]}, or {advice}"
    message = f"`cpc {command}` ran out of memory; {advice}."
    try:
        with _printing_if_killed(f"cpc: error: {message}"):
            yield
    except (MemoryError, RuntimeError, OSError) as error:
        if _is_out_of_memory(error):
            raise InputError(message) from error
        raise


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, MemoryError):
        return True
    if isinstance(error, OSError) and error.errno == errno.ENOMEM:
        return True
    return FAILED_ALLOCATION.search(str(error)) is not None


@contextmanager
def _printing_if_killed(line: str) -> Iterator[None]:
    """Have a small shell print `line` if the kernel's OOM killer ends a process of this job."""
    counter_file = cgroups.kill_counter()
    if counter_file is None:
        yield
        return
    command = ["/bin/sh", "-c", WATCHDOG_SCRIPT, "sh", str(counter_file), line]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as watchdog:
        status = b"failed\n"
        try:
            yield
            status = b"done\n"
        finally:
            watchdog.communicate(status)

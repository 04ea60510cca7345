"""How a program keeps in step with the test that runs it, given `PORT CUE_FILE` as arguments."""

import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path


def port() -> int:
    return int(sys.argv[1])


def cue() -> str:
    """The file that appears once the master is dead."""
    return sys.argv[2]


def until(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.01)


def await_the_kill() -> None:
    """Asks for the master to be killed, and returns as soon as it is dead."""
    print("stage: ready", flush=True)
    until(Path(cue()).exists)


def passed() -> None:
    """Stays alive, so that the test can see that no connection was closed."""
    print("stage: passed", flush=True)
    threading.Event().wait()

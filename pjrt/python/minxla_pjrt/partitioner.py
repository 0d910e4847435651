"""Answers the plugin when it asks for a sharded program to be partitioned.

Shardy aborts on some programs, so it runs in a process of its own, which is started at the first
request and again after an abort.
"""

import atexit
import ctypes
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from typing import Any

from . import library

# How many lines of an abort's output are shown.
_LAST_WORDS = 4


class _Worker:
    """A process that runs `shardy.serve`. It ends when its input does."""

    def __init__(self) -> None:
        self.owner = os.getpid()
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        self.process = subprocess.Popen(
            [sys.executable, "-c", f"from {__package__}.shardy import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "JAX_PLATFORMS": "cpu"},
            # Ctrl-C is for the caller.
            start_new_session=True,
        )

    def is_usable(self) -> bool:
        return self.owner == os.getpid() and self.process.poll() is None

    def partition(self, program: bytes) -> tuple[bool, str, str]:
        """What `shardy.answer` gives."""
        assert self.process.stdin and self.process.stdout
        try:
            pickle.dump(program, self.process.stdin)
            self.process.stdin.flush()
            succeeded, text, fix = pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError):
            self.process.wait()
            self.log.seek(0)
            lines = self.log.read().decode(errors="replace").splitlines()
            words = [line for line in lines if line and not line.startswith((" ", "*"))]
            return False, "\n".join(["Shardy has crashed", *words[-_LAST_WORDS:]]), ""
        except BaseException:
            # Its answer would be taken for that of the next request.
            self.stop()
            raise
        return succeeded, text, fix

    def stop(self) -> None:
        if self.owner == os.getpid():
            with self.process, self.log:
                self.process.kill()


_turn = threading.Lock()
_worker: _Worker | None = None


def _partition(address: int, size: int, report: Any, text_sink: int, fix_sink: int) -> int:
    global _worker
    try:
        with _turn:
            if not (_worker and _worker.is_usable()):
                _stop()
                _worker = _Worker()
            succeeded, text, fix = _worker.partition(ctypes.string_at(address, size))
    except BaseException as error:  # noqa: BLE001 (none can pass through the plugin)
        succeeded, text, fix = False, repr(error), ""
    for sink, words in (text_sink, text), (fix_sink, fix):
        encoded = words.encode(errors="replace")
        report(sink, encoded, len(encoded))
    return library.SUCCESS if succeeded else 0


def _stop() -> None:
    if _worker:
        _worker.stop()


_PARTITIONER = library.Partitioner(_partition)


def start() -> None:
    """Answer the plugin, for as long as Python is whole."""
    library.set_partitioner(_PARTITIONER)
    atexit.register(_stop)
    atexit.register(library.set_partitioner, None)

"""How a Python program ends, and what the trial is told about it."""

from __future__ import annotations

import atexit
import multiprocessing
import multiprocessing.util
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import NamedTuple

_MOST_MESSAGE_LETTERS = 1000
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib") + os.sep, str(Path(__file__).parent) + os.sep)
_CHILD_CATCHERS = {"_bootstrap": "multiprocessing/process.py", "_wrap": "multiprocessing/spawn.py"}
"""Where multiprocessing and torch.multiprocessing catch the exception that ends a child."""
_MONITORING_TOOL = 4

_registered_in: int | None = None
_child_error: BaseException | None = None


class Ending(NamedTuple):
    """A fact, as `Engine.state_ending` takes it."""

    kind: str
    subject: str
    values: dict[str, str]
    location: str = ""
    source_line: str = ""


def ending_by(
    error: BaseException, failed_layer: Callable[[BaseException], tuple[str, str] | None]
) -> Ending | None:
    """What to say of the exception that ends a run, or None if it is a clean way to stop."""
    if isinstance(error, SystemExit) and isinstance(error.__context__, KeyboardInterrupt):
        error = error.__context__  # Lightning answers Ctrl-C with an exit.
    if isinstance(error, KeyboardInterrupt):
        return Ending("program_ended", "", {"by": "ctrl_c"})
    if isinstance(error, (StopIteration, GeneratorExit)):
        return None
    if isinstance(error, SystemExit) and not error.code:
        return None
    message = "".join(traceback.format_exception_only(error)).partition(":")[2]
    message = " ".join(re.sub(r"\x1b\[\d*m", "", message).split())  # Keras makes parts of it bold.
    values = {"type": type(error).__name__, "message": _text(message[:_MOST_MESSAGE_LETTERS])}
    layer, values["input_shapes"] = failed_layer(error) or ("", "")
    frames = traceback.extract_tb(error.__traceback__)
    if not frames:
        return Ending("exception", layer, values)
    frame = next((f for f in reversed(frames) if not _is_library(f.filename)), frames[-1])
    path = frame.filename.removeprefix(os.getcwd() + os.sep)
    return Ending(
        "exception", layer, values, _text(f"{path}:{frame.lineno}"), _text(frame.line or "")
    )


def _text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _is_library(filename: str) -> bool:
    return "-packages" + os.sep in filename or filename.startswith((*_LIBRARY_FOLDERS, "<frozen"))


def call_at_exit(finish: Callable[[BaseException | None], None]) -> None:
    """Has `finish` called once when this process ends, with the exception that ends it."""
    global _registered_in
    if _registered_in == os.getpid():
        return
    _registered_in = os.getpid()
    if multiprocessing.parent_process() is None:
        atexit.register(lambda: finish(_uncaught()))
        return
    # A child of multiprocessing catches its exception, and may then leave by os._exit.
    multiprocessing.util.Finalize(None, lambda: finish(_child_error), exitpriority=0)
    if sys.version_info >= (3, 12) and sys.monitoring.get_tool(_MONITORING_TOOL) is None:
        handled = sys.monitoring.events.EXCEPTION_HANDLED
        sys.monitoring.use_tool_id(_MONITORING_TOOL, "tensortap")
        sys.monitoring.register_callback(_MONITORING_TOOL, handled, _note_child_error)
        sys.monitoring.set_events(_MONITORING_TOOL, handled)


def _uncaught() -> BaseException | None:
    """In an interactive session, the last exception did not end the program."""
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


def _note_child_error(code: CodeType, offset: int, error: BaseException) -> None:
    global _child_error
    file = _CHILD_CATCHERS.get(code.co_name)
    if file is not None and code.co_filename.endswith(file) and _child_error is None:
        _child_error = error

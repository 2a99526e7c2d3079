from __future__ import annotations

from ._core import Engine


class Guard:
    """A `with` block whose exceptions become a gap in the trial, and so never stop training."""

    __slots__ = ("_engine", "_what")

    def __init__(self, engine: Engine, what: str) -> None:
        self._engine = engine
        self._what = what

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        self.report(error)
        return True

    def report(self, error: Exception) -> None:
        cause = str(error).partition("\n")[0] or type(error).__name__
        self._engine.report_gap(f"could not capture {self._what}: {cause}")

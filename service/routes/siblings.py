"""How the workers behind one port share their numbers: a file each, in a temporary folder."""

import hashlib
import logging
import tempfile
import time
from contextlib import suppress
from multiprocessing import current_process, parent_process
from os import getpid
from pathlib import Path
from typing import Any

import orjson

# After this many seconds of silence, a worker counts as gone.
_GONE = 30
_log = logging.getLogger("estimand")


class Siblings:
    def __init__(self) -> None:
        # Workers inherit this random key from their parent, so nobody else can guess the name.
        family = hashlib.sha256(current_process().authkey).hexdigest()[:32]
        self._folder_name, self._worker = f"estimand-metrics-{family}", str(getpid())
        self._working = True

    @staticmethod
    def of_this_process() -> Siblings | None:
        return None if parent_process() is None else Siblings()

    @property
    def _file(self) -> Path:
        return Path(tempfile.gettempdir(), self._folder_name, f"{self._worker}.json")

    def tell(self, report: Any) -> None:
        worked, self._working = self._working, False
        try:
            self._file.parent.mkdir(0o700, exist_ok=True)
            (draft := self._file.with_suffix(".draft")).write_bytes(orjson.dumps(report))
            draft.replace(self._file)
            self._working = True
        except OSError as error:
            if worked:
                _log.warning("Metrics will miss some workers until TMPDIR is writable: %s", error)

    def exchange(self, report: Any) -> dict[str, Any]:
        """Every worker's report. This one is told first, or the next to answer might give older."""
        self.tell(report)
        reports = {self._worker: report}
        for file in self._file.parent.glob("*.json") if self._working else ():
            # A worker may stop at any moment, and take its file away.
            with suppress(OSError):
                if file.stat().st_mtime < time.time() - _GONE:
                    file.unlink()
                elif file.stem != self._worker:
                    reports[file.stem] = orjson.loads(file.read_bytes())
        return reports

    def leave(self) -> None:
        """The last to leave removes the folder."""
        with suppress(OSError):
            self._file.unlink()
            self._file.parent.rmdir()

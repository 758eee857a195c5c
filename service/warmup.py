"""Getting the compiled filters ready before the first request."""

import atexit
import logging
import shutil
import tempfile
from pathlib import Path

import numpy as np
import platformdirs

from estimators import compiled
from service.readings import Readings
from service.schemas.models import KINDS
from service.sessions.budget import Budget
from service.sessions.engine import Engine
from service.settings import Settings

_log = logging.getLogger("estimand")


def _writable(folder: Path) -> Path:
    try:
        (folder / compiled.fingerprint()).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder / compiled.fingerprint()).close()
    except OSError as error:
        _log.warning("Every start will compile, until ESTIMAND_CACHE is writable: %s", error)
        folder = Path(tempfile.mkdtemp(prefix="estimand-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def warm_up(settings: Settings) -> None:
    """Load or compile every kernel, by running each kind's example."""
    if all(kernel.signatures for kernel in compiled.ENTRIES):
        return
    folder = _writable(settings.cache or platformdirs.user_cache_path("estimand"))
    compiled.cache_in(folder)
    notice = "Compiling the filters for this machine. This takes about a minute, once."
    with compiled.on_compile(lambda: _log.info(notice)):
        for spec in KINDS.values():
            engine = Engine(spec.model_validate(spec.model_json_schema()["examples"][0]))
            rows = Readings.unmeasured(np.arange(2)).tagged()
            replay = engine.replay(
                engine.filter.start(), [rows], Budget(settings, timed=False), True, True
            )
            engine.filter.describe(replay.carry)

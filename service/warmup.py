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
from service.schemas.models import parse_spec
from service.sessions.budget import Budget
from service.sessions.engine import Engine
from service.sessions.learning import teach
from service.settings import Settings

_EXAMPLE = {"kind": "level", "channels": ["y"], "hold": 1}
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
    """Load or compile every kernel, by running a model that needs them all."""
    if all(kernel.signatures for kernel in compiled.ENTRIES):
        return
    folder = _writable(settings.cache or platformdirs.user_cache_path("estimand"))
    compiled.cache_in(folder)
    notice = "Compiling the filters for this machine. This takes a minute or two, once."
    with compiled.on_compile(lambda: _log.info(notice)):
        budget, rng = Budget(settings, timed=False), np.random.default_rng(0)
        rows = Readings(np.arange(20), ("y",), rng.normal(size=(20, 1)))
        engine = teach(Engine(parse_spec(_EXAMPLE)), [rows], budget)[0]
        carry = engine.replay(engine.filter.start(), [rows], budget).carry
        engine.filter.describe(carry)
        list(engine.filter.sample(carry, np.ones(1), np.ones(1), 2, rng))

"""Getting the compiled filters ready before the first request."""

import atexit
import logging
import math
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import platformdirs

from estimators import compiled, sparse
from estimators.filters import crowds
from estimators.filters.kalman.crowd import Crowd
from estimators.filters.protocol import LEVEL
from estimators.fits.sample import Sample
from service.readings import SECOND, Readings
from service.schemas.fits.kinds import FIT_KINDS, POSTERIORS, parse_fit
from service.schemas.fits.spec import FitSpec
from service.schemas.models import KINDS, parse_spec
from service.sessions.budget import Budget
from service.sessions.engine import Engine
from service.sessions.future import onward
from service.sessions.learning import Course, teach
from service.sessions.log import Log
from service.sessions.thinning import Sieve
from service.settings import Settings

_log = logging.getLogger("estimand")


@cache
def cache_folder(given: Path | None) -> Path:
    folder = given or platformdirs.user_cache_path("estimand")
    try:
        (folder / compiled.fingerprint()).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder / compiled.fingerprint()).close()
    except OSError as error:
        _log.warning("Every start will compile, until ESTIMAND_CACHE is writable: %s", error)
        folder = Path(tempfile.mkdtemp(prefix="estimand-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def warm_up(settings: Settings, presets_only: bool = False) -> None:
    """Load or compile every kernel, by running models that need them all."""
    if all(kernel.signatures for kernel in compiled.ENTRIES):
        return
    compiled.cache_in(cache_folder(settings.cache))
    notice = "Compiling the filters for this machine. This takes a minute or two, once."
    with compiled.on_compile(lambda: _log.info(notice)):
        for kind in [KINDS["level"]] if presets_only else KINDS.values():
            for model in kind.rehearsals:
                _rehearse(Engine(parse_spec(model)), Budget(settings, math.inf), not presets_only)
        for spec in [] if presets_only else [*FIT_KINDS.values(), *POSTERIORS.values()]:
            for fit in spec.rehearsals:
                _rehearse_fit(parse_fit(fit))


def _rehearse_fit(spec: FitSpec) -> None:
    x = np.random.default_rng(0).random((12, len(spec.columns)))
    sample = Sample(x, 1 + x[:, 0] + x[::-1, 0] / 10)
    with np.errstate(all="ignore"):
        spec.fit(sample, lambda: None)


def _rehearse(engine: Engine, budget: Budget, in_fleets: bool) -> None:
    names, rng = engine.names, np.random.default_rng(0)
    # Small whole numbers are readings that every family takes.
    values = rng.integers(0, 9, (20, len(names.channels))).astype(np.float64)
    rows = Readings(SECOND * np.arange(20), names.channels, values).tagged()
    engine = teach(engine, Course(Log(None, 0, rows)), budget)[0]
    start, sift = engine.filter.start(), Sieve(names, len(rows), 10).pick
    carry = engine.replay(start, [rows], budget, True, engine.spec.smooths, sift=sift).carry
    engine.filter.describe(onward(engine, carry, SECOND, 1, budget, LEVEL).carry)
    if in_fleets and (packed := crowds.packed(engine.filter)) is not None:
        words = sparse.pack(np.frombuffer(carry.to_bytes(), np.int64).copy())
        sparse.unpack(words)
        first = sparse.record_starts(words, 1, 0)
        members = Crowd(packed, first, words, first, np.zeros(2, np.int64))
        crowds.advance(engine.filter, members, engine.block(rows), len(names.states), 0)
    weights = np.ones(len(names.states + names.classes))
    list(engine.filter.sample(carry, weights, np.ones(1), 2, rng))

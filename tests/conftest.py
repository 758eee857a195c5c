import gc
import os
from contextlib import contextmanager
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from estimators.libraries import load_libraries
from service.app import create_app
from service.fits import workers
from service.sessions import engine, timeline
from service.settings import Settings
from service.warmup import warm_up
from tests.stores import new_database

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart():
    """This runs before any parallel workers start, so the kernels are compiled once."""
    for name in [name for name in os.environ if name.startswith("ESTIMAND_")]:
        if name != "ESTIMAND_CACHE":
            del os.environ[name]
    warm_up(Settings())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _unskipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _unskipped((yield))


def _unskipped(report):
    """CI has all that the tests need, so a test that skips there has failed."""
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"CI skips no test. {report.longrepr[2]}"
    return report


def pytest_collection_finish():
    """Otherwise every full collection of garbage scans all the libraries' objects."""
    load_libraries()
    gc.freeze()


@pytest.fixture
def store(request, tmp_path):
    """Where a test's store is: a file, or with `on_both_stores` also a database."""
    if getattr(request, "param", "sqlite") == "sqlite":
        yield tmp_path / "estimand.db"
    else:
        with new_database() as url:
            yield url


@pytest.fixture
def serve(store):
    """Starts the app in this process. Each start in a test opens the same store."""

    @contextmanager
    def started(**settings):
        app = create_app(Settings(store=store, **settings))
        with TestClient(app, base_url="http://localhost") as client:
            yield client

    return started


@pytest.fixture
def client(serve):
    with serve() as client:
        yield client


@pytest.fixture
def small_chunks(monkeypatch):
    """A few dozen rows then cross many checkpoints and blocks."""
    monkeypatch.setattr(engine, "_CHUNK_LEAST", 5)
    monkeypatch.setattr(engine, "_CHUNK_MOST", 5)
    monkeypatch.setattr(timeline, "TAIL_BYTES", 60)


@pytest.fixture
def no_workers(monkeypatch):
    """Every fit stays in this process, where an error shows and nothing has to start."""
    monkeypatch.setattr(workers, "_BRIEF", 1000)


@pytest.fixture
def public_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return SHARED_DATA

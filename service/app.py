"""The application factory."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from estimators.compiled import fingerprint
from estimators.libraries import load_libraries
from service.classifiers.registry import Classifiers
from service.errors import Problem, Unavailable
from service.fits.registry import Fits
from service.fits.workers import Workers
from service.fleets.registry import Fleets
from service.fleets.watching import FleetWatches
from service.routes import (
    access,
    advice,
    classifiers,
    columns,
    dashboard,
    decisions,
    draws,
    estimates,
    events,
    filtering,
    fits,
    fleet_views,
    influx,
    measurements,
    metrics,
    models,
    problems,
    sessions,
)
from service.routes.bodies import sessions_of
from service.routes.reference import PROBLEMS
from service.routes.shortcut import Shortcut
from service.routes.streams import stop_signal
from service.schemas.answers import Health
from service.schemas.queries import NoQuery
from service.sessions.registry import Sessions
from service.sessions.watching import SessionWatches
from service.settings import Settings
from service.store.base import Store
from service.store.opening import open_at
from service.warmup import cache_folder, warm_up

_VERSION = version("estimand")


def open_store(settings: Settings) -> Store:
    return open_at(settings.store, f"{_VERSION}+{fingerprint()}")


async def health(request: Request, _: Annotated[NoQuery, Query()]) -> Health:
    """200 once the filters are compiled, and while the store can be read. Needs no key."""
    registry = sessions_of(request)
    try:
        await registry.glance(lambda view: view.model(""))
    except Unavailable:
        # The reason, which may name the database's host, is in the log.
        raise Unavailable("The store cannot be read.") from None
    return Health(status="ok" if registry.tally.writable else "read_only")


def create_app(settings: Settings, warm: Callable[[Settings], None] = warm_up) -> ASGIApp:
    load = access.Load()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        with closing(open_store(settings)) as store, stop_signal() as stopping:
            warm(settings)
            registry = Sessions(store, settings)
            workers = Workers(registry, cache_folder(settings.cache))
            # Readings are taken meanwhile, and the first fit need not wait for it.
            loading = asyncio.create_task(asyncio.to_thread(load_libraries))
            try:
                yield {
                    "sessions": registry,
                    "fleets": (fleets := Fleets(registry)),
                    "session_watches": SessionWatches(registry),
                    "fleet_watches": FleetWatches(registry, fleets),
                    "stopping": stopping,
                    "fits": Fits(registry, workers),
                    "classifiers": Classifiers(registry, workers),
                    "load": load,
                    "metrics": metrics.Metrics(registry, load),
                }
            finally:
                workers.close()
                await registry.close()
                await loading

    app = FastAPIOffline(
        title="Estimand",
        version=_VERSION,
        description="Post noisy readings to named sessions, and get estimates with error bars.",
        lifespan=lifespan,
        redoc_url=None,
        static_url=access.STATIC,
        redirect_slashes=False,
        responses=PROBLEMS,
        swagger_ui_parameters={"validatorUrl": None},
        exception_handlers={
            Problem: problems.on_problem,
            RequestValidationError: problems.on_invalid_query,
            HTTPException: problems.on_no_route,
        },
    )
    paths = ["/", "/healthz", "/docs", "/openapi.json"]
    for routes in (
        sessions,
        measurements,
        estimates,
        advice,
        models,
        fleet_views,
        events,
        filtering,
        columns,
        fits,
        draws,
        decisions,
        classifiers,
        influx,
        metrics,
    ):
        app.include_router(routes.router, dependencies=[access.DOCUMENTED_KEY])
        paths += [route.path for route in routes.router.routes if isinstance(route, APIRoute)]
    app.get("/healthz", tags=["Service"])(health)
    dashboard.add_to(app)
    load.traffic.know(paths)
    # These wrap the app, since FastAPI's own outer layers would slow the shortcut down.
    guarded = access.Guard(Shortcut(app), settings, access.full_key(settings), load)
    if origins := access.allowed_origins(settings):
        return CORSMiddleware(guarded, origins, ["*"], ["*"], expose_headers=["Retry-After"])
    return guarded

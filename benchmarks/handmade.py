"""What users build today: FastAPI, FilterPy, and one SQLite commit for each reading.

It gets the same web server, model and durability as Estimand, and answers with less.
"""

import argparse
import json
import sqlite3

import numpy as np
import uvicorn
from fastapi import FastAPI
from filterpy.kalman import KalmanFilter
from pydantic import BaseModel

MEASUREMENT_STD, PROCESS_STD = 0.5, 0.01


class Reading(BaseModel):
    y: float


def trend_filter():
    model = KalmanFilter(dim_x=2, dim_z=1)
    model.F, model.H = np.array([[1.0, 1], [0, 1]]), np.array([[1.0, 0]])
    model.Q = PROCESS_STD**2 * np.array([[1 / 3, 1 / 2], [1 / 2, 1]])
    model.R *= MEASUREMENT_STD**2
    model.P *= 1e6
    return model


def create_app(store):
    app, filters = FastAPI(), {}
    database = sqlite3.connect(store or ":memory:")
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
        "CREATE TABLE states (name TEXT PRIMARY KEY, state TEXT)"
    )

    @app.get("/healthz")
    async def health():
        return {}

    @app.put("/v1/sessions/{name}")
    async def create(name: str):
        filters[name] = trend_filter()

    @app.get("/v1/sessions/{name}/state")
    async def state(name: str):
        return {"mean": filters[name].x.ravel().tolist(), "cov": filters[name].P.tolist()}

    @app.post("/v1/sessions/{name}/measurements")
    async def measure(name: str, reading: Reading):
        filters[name].predict()
        filters[name].update(reading.y)
        answer = await state(name)
        if store:
            with database:
                database.execute("REPLACE INTO states VALUES (?, ?)", (name, json.dumps(answer)))
        return answer

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("store", nargs="?", help="left out, nothing is stored")
    parser.add_argument("--port", type=int)
    options = parser.parse_args()
    uvicorn.run(create_app(options.store), port=options.port, access_log=False, log_level="error")

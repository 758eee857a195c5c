"""What users build today to classify: FastAPI, and scikit-learn's `predict_proba`.

It gets the same web server and kind of model as Estimand, and answers with probabilities alone.
"""

import argparse

import numpy as np
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


class Rows(BaseModel):
    data: list[dict[str, float]]


def create_app():
    app, (x, y) = FastAPI(), load_breast_cancer(return_X_y=True)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(x, y)
    names = [f"x{place}" for place in range(x.shape[1])]

    @app.get("/healthz")
    async def health():
        return {}

    @app.post("/v1/classifiers/{name}/classify")
    async def classify(name: str, rows: Rows):
        values = np.array([[row[own] for own in names] for row in rows.data])
        return {"rows": model.predict_proba(values).tolist()}

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int)
    uvicorn.run(create_app(), port=parser.parse_args().port, access_log=False, log_level="error")

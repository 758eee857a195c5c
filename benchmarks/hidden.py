"""The hidden Markov model beside hmmlearn, on dense random models with one Gaussian channel.

Both give each row's smoothed probabilities, the likelihood and the most likely path, and they must
agree. Estimand also gives each row's expected reading, and its outlier flag.
"""

import numpy as np
from hmmlearn.hmm import GaussianHMM

from benchmarks.report import Result, seconds
from estimators.filters.hidden.emissions import Emissions, Sensor
from estimators.filters.hidden.filter import HiddenMarkov
from estimators.filters.protocol import Block, Record

ROWS = {3: 100_000, 8: 50_000, 16: 20_000, 64: 5_000, 256: 1_000}
REPEATS = 7
TARGET = 2


def estimand(transition, means, y):
    n, rows = len(means), len(y)
    emissions = Emissions.of([Sensor.gaussian(means, np.ones(n))], 5.0)
    built = HiddenMarkov(tuple(map(str, range(n))), transition, np.full(n, 1 / n), emissions)
    block = Block(np.arange(rows), y, np.empty((0, 1)), np.empty((rows, 0)))

    def run():
        extra = built.smooth(built.start(), block, None, Record.ROWS)[1].extra
        return extra[:, :n], extra[:, n]

    return run


def hmmlearn(transition, means, y, implementation):
    model = GaussianHMM(len(means), implementation=implementation)
    model.startprob_, model.transmat_ = transition.mean(axis=0), transition
    model.means_, model.covars_ = means[:, None], np.ones((len(means), 1))
    return lambda: (model.score_samples(y)[1], model.decode(y)[1])


def problem(n):
    rng = np.random.default_rng(n)
    transition = 0.9 * np.eye(n) + 0.1 * rng.dirichlet(np.ones(n), n)
    means, path = rng.normal(0, 3, n), [0]
    for _ in range(ROWS[n] - 1):
        path.append(rng.choice(n, p=transition[path[-1]]))
    return transition, means, rng.normal(means[path])[:, None]


def measure(_):
    for n, rows in ROWS.items():
        arrays = problem(n)
        runs = [estimand(*arrays), *(hmmlearn(*arrays, way) for way in ("scaling", "log"))]
        for ours, theirs in zip(runs[0](), runs[1](), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-9)
        rounds = [[seconds(run) for run in runs] for _ in range(REPEATS)]
        cost, scaling, log = np.min(rounds, axis=0) / rows * 1e9
        what = f"`hmm` of {n} states: a row filtered, smoothed and decoded"
        peers = f"hmmlearn {scaling:,.0f} ns (scaling), {log:,.0f} ns (log)"
        yield Result(what, f"{cost:,.0f} ns", peers, min(scaling, log) / cost, TARGET)

"""The filter and smoother against independent solutions."""

from itertools import pairwise

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag

from estimators.filters.linear import LinearFilter
from estimators.filters.linear_model import LinearModel
from estimators.filters.protocol import Block, DivergedError, Record
from tests.oracle import SECOND, random_problem, solve


def build(A, H, Q, R, mean=None, cov=None, continuous=False):
    A, H, Q, R = (np.atleast_2d(np.array(x, float)) for x in (A, H, Q, R))
    n = len(A)
    mean = np.full(n, np.nan) if mean is None else np.array(mean, float)
    cov = np.zeros((n, n)) if cov is None else np.array(cov, float)
    unit = SECOND if continuous else None
    return LinearFilter(LinearModel(A, np.zeros((n, 0)), H, Q, R, mean, cov, unit))


def rows(values, seconds=None):
    values = np.array(values, float).reshape(len(values), -1)
    times = np.arange(len(values)) if seconds is None else np.array(seconds)
    nanoseconds = (times * SECOND).astype(np.int64)
    return Block(nanoseconds, values, np.empty((0, 0)), np.empty((len(values), 0)), SECOND)


def run(built, block):
    return built.run(built.start(), block, Record.COVARIANCES)


def smooth(built, block):
    return built.smooth(built.start(), block, None, Record.COVARIANCES)[1]


def part(block, start, stop):
    return Block(*(array[start:stop] for array in block[:4]), block.step)


def assert_moments(trace, expected):
    """To 1e-9 of each row's own scale, with NaN in the same places."""
    for mean, cov, true_mean, true_cov in zip(trace.mean, trace.cov, *expected, strict=True):
        size = np.nanmax(abs(true_cov), initial=1)
        assert_allclose(cov, true_cov, rtol=0, atol=1e-9 * size)
        assert_allclose(
            mean, true_mean, rtol=0, atol=1e-9 * np.nanmax(abs(true_mean), initial=size**0.5)
        )


@pytest.mark.parametrize(
    ("seed", "size"), [(seed, ()) for seed in range(200)] + [(s, (9, 10, 4)) for s in range(6)]
)
def test_matches_the_dense_joint_gaussian(seed, size):
    problem = random_problem(seed, *size)
    filtered, smoothed, (expected, expected_cov), likelihood = solve(problem)
    built = LinearFilter(problem.model())

    carry, trace = run(built, problem.block)

    assert_moments(trace, filtered)
    assert_moments(smooth(built, problem.block), smoothed)
    assert_allclose(trace.expected, expected, rtol=1e-9, atol=1e-9)
    assert_allclose(trace.expected_std**2, np.einsum("tii->ti", expected_cov), rtol=1e-9, atol=1e-9)
    assert built.describe(carry).log_likelihood == pytest.approx(likelihood, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_independent_parts_match_the_dense_joint_gaussian(seed):
    problem = random_problem(seed, 4, 3)
    mask = np.kron(np.eye(2), np.ones((2, 2)))
    rng = np.random.default_rng(seed)
    problem.left, problem.process_root = rng.normal(size=(2, 4, 4)) * mask / 2
    problem.right, problem.measurement_root = np.eye(4), np.eye(3)
    problem.prior_root = np.diag(~np.isnan(problem.prior_mean) * 1.0)
    problem.observation = rng.normal(size=(3, 4)) * mask[[2, 0, 2]]
    built = LinearFilter(problem.model())
    filtered, smoothed, *_ = solve(problem)

    assert_moments(run(built, problem.block)[1], filtered)
    assert_moments(smooth(built, problem.block), smoothed)


@pytest.mark.parametrize("seed", range(30))
def test_splitting_and_restoring_changes_no_bit(seed):
    """Long enough for the covariance to settle, and then to be disturbed by a missing row."""
    rng = np.random.default_rng(seed)
    n, m = rng.integers(1, 11, 2)
    A, G = rng.normal(size=(2, n, n)) / n
    built = build(
        A, rng.normal(size=(m, n)), G @ G.T, np.eye(m) + seed % 2, continuous=seed % 3 == 0
    )
    block = rows(np.where(rng.random((400, 1)) < 0.01, np.nan, rng.normal(size=(400, m))))
    whole, trace = run(built, block)
    cuts = [0, *sorted(rng.choice(400, 6)), 400]

    carries, later = [built.start()], None
    pieces = [part(block, a, b) for a, b in pairwise(cuts)]
    for piece, start in zip(pieces, cuts, strict=False):
        carry, some = built.run(
            built.start().restored(carries[-1].to_bytes()), piece, Record.COVARIANCES
        )
        carries.append(carry)
        assert_array_equal(some.cov, trace.cov[start : start + len(piece.times)])
    means = []
    for carry, piece in zip(carries[-2::-1], pieces[::-1], strict=True):
        later, some = built.smooth(carry, piece, later, Record.ROWS)
        means.insert(0, some.mean)

    assert_array_equal(built.describe(carries[-1]).mean, built.describe(whole).mean)
    assert built.describe(carries[-1]).log_likelihood == built.describe(whole).log_likelihood
    assert_array_equal(np.concatenate(means), smooth(built, block).mean)


def textbook(A, H, Q, R, P, values):
    """The plain Kalman filter in 80 digits, from a zero mean: each row's mean and covariance."""
    with mpmath.workdps(80):
        A, H, Q, P = (mpmath.matrix(np.atleast_2d(x).tolist()) for x in (A, H, Q, P))
        x, means, covs = mpmath.zeros(A.rows, 1), [], []
        for y in values:
            x, P = A * x, A * P * A.T + Q
            gain = P * H.T / ((H * P * H.T)[0] + R)
            x, P = x + gain * (y - (H * x)[0]), P - gain * H * P
            means.append(list(x))
            covs.append(P.tolist())
    return np.array(means, float), np.array(covs, float)


@pytest.mark.parametrize("dt", [0.01, 0.1, 1, 2])
def test_ill_conditioned_variances_match_mpmath(dt):
    A, H = [[1, dt, dt * dt / 2], [0, 1, dt], [0, 0, 1]], [1, 0, 0]
    Q, P, values = 1e-16 * np.eye(3), 1e12 * np.eye(3), 0.5 * np.arange(30.0) ** 2
    _, covs = textbook(A, H, Q, 1e-10, P, values)

    _, trace = run(build(A, H, Q, 1e-10, np.zeros(3), P), rows(values))

    assert_allclose(trace.std**2, np.einsum("tii->ti", covs), rtol=1e-12)


def test_a_settled_covariance_stays_exact():
    A, H, Q = [[1, 1], [0, 1]], [1, 0], np.diag([0, 1e-4])
    values = np.random.default_rng(0).normal(size=1500).cumsum()
    means, covs = textbook(A, H, Q, 1, np.eye(2), values)

    _, trace = run(build(A, H, Q, 1, [0, 0], np.eye(2)), rows(values))

    assert_allclose(trace.cov, covs, rtol=1e-13)
    assert_allclose(trace.mean, means, rtol=0, atol=1e-12)


def dense_smoothed(A, B, H, Q, R, values, inputs):
    """Every state's posterior at once, from a unit prior, by its block-tridiagonal precision."""
    (count, _), n = values.shape, len(A)
    steps = np.eye(count * n) - np.kron(np.eye(count, k=-1), A)
    noise = block_diag(*map(np.linalg.inv, [A @ A.T + Q] + [Q] * (count - 1)))
    seen = ~np.isnan(values.ravel())
    sensors = np.kron(np.eye(count), H / np.sqrt(R)[:, None])[seen]
    cov = np.linalg.inv(steps.T @ noise @ steps + sensors.T @ sensors)
    pull = steps.T @ noise @ (inputs @ B.T).ravel() + sensors.T @ (values / R**0.5).ravel()[seen]
    own = np.einsum("titj->tij", cov.reshape(count, n, count, n))
    return (cov @ pull).reshape(count, n), own


@pytest.mark.parametrize(("n", "m"), [(1, 1), (2, 1), (3, 1), (4, 3), (9, 4)])
def test_a_settled_smoother_stays_exact(n, m):
    """Long enough to settle on both sides of a missing row, and pushed about by inputs."""
    rng = np.random.default_rng(n)
    (A, G), B, H = rng.normal(size=(2, n, n)) / n, rng.normal(size=(n, 2)), rng.normal(size=(m, n))
    Q, R = G @ G.T + np.eye(n), 1 + rng.random(m)
    values, inputs = rng.normal(size=(160, m)), rng.normal(size=(160, 2))
    values[80, 0] = np.nan
    means, covs = dense_smoothed(A, B, H, Q, R, values, inputs)
    built = LinearFilter(LinearModel(A, B, H, Q, np.diag(R), np.zeros(n), np.eye(n)))

    trace = smooth(built, rows(values)._replace(inputs=inputs))

    assert_allclose(trace.mean, means, rtol=0, atol=1e-12)
    assert_allclose(trace.cov, covs, rtol=0, atol=1e-12)


@pytest.mark.parametrize("noise", [1, 1e-3, 1e-12])
def test_many_states_match_mpmath_however_they_are_conditioned(noise):
    """The last states are independent, and the first become ever more closely tied."""
    rng, n = np.random.default_rng(3), 11
    A = block_diag(np.triu(np.ones((4, 4))), 0.9 * np.eye(n - 4))
    H, Q = np.r_[1, np.zeros(3), 1e-6 * rng.normal(size=n - 4)], np.diag([noise] * 4 + [1] * 7)
    P, values = 1e6 * np.eye(n), rng.normal(size=10)
    _, covs = textbook(A, H, Q, noise, P, values)

    _, trace = run(build(A, H, Q, noise, np.zeros(n), P), rows(values))

    assert_allclose(trace.std**2, np.einsum("tii->ti", covs), rtol=1e-12)


@pytest.mark.parametrize("distinct", [3, 300])
def test_gaps_that_come_again_give_what_they_did_alone(distinct):
    """Two parts of one model have the same gaps, but transitions of their own."""
    rng, F = np.random.default_rng(distinct), block_diag([[0, 1], [-1, -0.1]], [[0, 1], [0, -2]])
    built = build(F, np.eye(4)[::2], np.eye(4), np.eye(2), continuous=True)
    block = rows(rng.normal(size=(600, 2)), rng.integers(1, distinct + 1, 600).cumsum() / 8)
    carry = built.start()
    for t in range(600):
        carry, _ = built.run(carry, part(block, t, t + 1), Record.OUTLIERS)

    assert_array_equal(built.describe(run(built, block)[0]).cov, built.describe(carry).cov)


def test_smoother_holds_with_no_process_noise_and_a_fast_mode():
    """Then every state is a known function of the first, whose posterior is a regression."""
    rng = np.random.default_rng(1)
    basis = rng.normal(size=(2, 2))
    A, h, y = (
        basis @ np.diag([0.99, 0.5]) @ np.linalg.inv(basis),
        rng.normal(size=2),
        rng.normal(size=60),
    )
    powers = np.array([np.linalg.matrix_power(A, k) for k in range(1, 61)])
    cov = np.linalg.inv(np.eye(2) + (h @ powers).T @ (h @ powers))

    trace = smooth(build(A, h, np.zeros((2, 2)), 1, [0, 0], np.eye(2)), rows(y))

    assert_allclose(trace.cov, powers @ cov @ powers.transpose(0, 2, 1), rtol=1e-10)
    assert_allclose(trace.mean, powers @ cov @ (h @ powers).T @ y, rtol=1e-10)


@pytest.mark.parametrize("seed", range(50))
def test_repeating_an_exact_reading_removes_no_dimension(seed):
    rng = np.random.default_rng(seed)
    G, h = rng.normal(size=(4, 4)), rng.normal(size=4)
    P = G @ G.T

    _, trace = run(build(np.eye(4), h, np.zeros((4, 4)), 0, np.zeros(4), P), rows([0.7] * 20 + [9]))

    assert_allclose(trace.cov[-1], P - np.outer(P @ h, P @ h) / (h @ P @ h), atol=1e-12)
    assert_allclose(trace.mean[-1], P @ h * 0.7 / (h @ P @ h), atol=1e-12)
    assert trace.outlier[1:].tolist() == [False] * 19 + [True]


@pytest.mark.parametrize("continuous", [False, True])
def test_an_unobservable_state_stays_unknown(continuous):
    """Two tanks exchange water, and only their total is read. The difference decays."""
    A = np.array([[-0.1, 0.3], [0.1, -0.3]]) + (0 if continuous else np.eye(2))
    built = build(A, [1, 1], np.eye(2), 1, continuous=continuous)
    block = rows(np.ones(300), np.arange(300) ** 2)

    _, trace = run(built, block)

    assert np.isnan(trace.mean).all()
    assert np.isnan(smooth(built, block).mean).all()
    assert_allclose(trace.expected[1:], 1)


@pytest.mark.parametrize("gap", [1e-9, 1.0, 1e9])
def test_two_readings_determine_a_line_at_any_gap(gap):
    built = build([[0, 1], [0, 0]], [1, 0], np.zeros((2, 2)), 4, continuous=True)

    _, trace = run(built, rows([np.nan, 3, 5], [-1e9, 0, gap]))

    assert_allclose(trace.mean, [[np.nan, np.nan], [3, np.nan], [5, 2 / gap]])
    assert_allclose(trace.cov[-1], [[4, 4 / gap], [4 / gap, 8 / gap**2]])


@pytest.mark.parametrize("gap", [1e-6, 1.0, 1e3, 1e9])
def test_stiff_dynamics_over_any_gap(gap):
    rates = np.array([1e6, 1e-3])
    Q = np.array([[2, 1], [1, 2]])
    built = build(-np.diag(rates), [1, 1], Q, 1, [8, 8], continuous=True)
    both = rates + rates[:, None]

    _, trace = run(built, rows([np.nan, np.nan], [0, gap]))

    assert_allclose(trace.mean[-1], 8 * np.exp(-rates * gap), rtol=1e-13)
    assert_allclose(trace.cov[-1], -Q * np.expm1(-both * gap) / both, rtol=1e-13)


def test_a_billion_missed_steps():
    k = 10**9 + 7
    built = build([[1, 1], [0, 1]], [1, 0], np.diag([0, 1]), 1, [0, 2])

    _, trace = run(built, rows([np.nan, np.nan], [1, k]))

    sums = (k - 1) * k * (2 * k - 1) / 6, k * (k - 1) / 2
    assert_allclose(trace.mean[-1], [2 * k, 2], rtol=1e-14)
    assert_allclose(trace.cov[-1], [[sums[0], sums[1]], [sums[1], k]], rtol=1e-13)


@pytest.mark.parametrize("gap", [2000, 10_000, 25_000, 40_000, 10**9])
def test_an_unstable_model_recovers_after_any_gap(gap):
    """So long a gap leaves the two pairs of readings all but independent."""
    built, block = build(1.01, 1, 1, 1), rows([1, 2, 3, 4], [1, 2, 2 + gap, 3 + gap])
    variance = 1.01**2 + 1

    trace, smoothed = run(built, block)[1], smooth(built, block)

    last = (1.01 * 3 + variance * 4) / (variance + 1)
    assert_allclose(trace.mean[2:, 0], [3, last], rtol=1e-8)
    assert_allclose(trace.std[2:, 0] ** 2, [1, variance / (variance + 1)], rtol=1e-8)
    assert_allclose(smoothed.mean[2], (3 + 1.01 * 4 / 2) / (1 + 1.01**2 / 2), rtol=1e-8)
    assert np.isfinite(smoothed.mean).all()


def test_overflow_names_its_time():
    with pytest.raises(DivergedError) as raised:
        run(build(1, 1e150, 1e100, 1, [0], [[1]]), rows([np.nan, np.nan, 3]))
    assert raised.value.time == rows([0, 0, 0]).times[2]

"""The keys, answer and findings that all posteriors from draws share."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from estimators.arrays import Flags
from estimators.fits.posterior.draws import SHARES, Draws, Effort, Reliability, Summary
from estimators.fits.posterior.mixing import LEAST_EFFECTIVE, MOST_R_HAT
from estimators.fits.posterior.weights import MOST_K
from service.errors import Invalid, listed
from service.schemas.fits.priors import NoisePrior
from service.schemas.fits.reports import by_name
from service.schemas.fits.spec import Report, Weighing
from service.schemas.values import Whole

# An approximation is doubted if its mean is off by this many std, or its std by this factor.
_MOST_SHIFT, _MOST_WIDENING = 0.2, 1.15


class Sampling(Weighing):
    noise_prior: NoisePrior | None = Field(
        None, description="For a noise that is not known. Left out, every size is as likely."
    )
    draws: Whole | None = Field(
        None,
        ge=1000,
        le=1_000_000,
        description="How many to keep. Default 8,000, and down to 1,000 where they are dear.",
    )
    chains: Whole = Field(4, ge=2, le=32, description="For `mcmc` and `hierarchical`.")
    seed: Whole = Field(0, ge=0, lt=2**32, description="The same seed gives the same answer.")

    @property
    def effort(self) -> Effort:
        return Effort(self.draws, self.chains, self.seed)

    def check_noise(self) -> None:
        if self.noise_prior is not None and not np.isnan(self.errors()).any():
            raise Invalid(
                "noise_prior is for a noise that is not known. Give it or measurement_std."
            )


def estimate(names: Sequence[str], summary: Summary, known: Flags, finite: Flags) -> Report:
    """Parameters that are not `known` are null, as is a std that is not `finite`."""
    open_, wide = np.where(known, 0.0, np.nan), np.where(known & finite, 0.0, np.nan)
    low, median, high = summary.quantiles + open_
    return {
        "names": list(names),
        "mean": by_name(names, summary.mean + open_),
        "std": by_name(names, np.sqrt(summary.cov.diagonal()) + wide),
        "cov": summary.cov + wide + wide[:, None],
        "interval": by_name(names, np.column_stack((low, high))),
        "median": by_name(names, median),
        "map": by_name(names, summary.mode + open_),
    }


def sampling(names: Sequence[str], draws: Draws, reliability: Reliability) -> Report:
    keys = {"mean_error": "error", "ess": "effective", "tail_ess": "tail", "r_hat": "r_hat"}
    parts = {key: getattr(reliability, field) for key, field in keys.items()}
    report: Report = {key: by_name(names, own) for key, own in parts.items() if len(own)}
    report |= {"draws": len(draws.points)}
    if not draws.chains:
        report["pareto_k"] = min(reliability.k, 1e3)
    if draws.noises.min() < draws.noises.max():
        low, median, high = np.sqrt(np.quantile(draws.noises, SHARES)).tolist()
        report["noise"] = {"median": median, "interval": [low, high]}
    return report


def doubts(
    names: Sequence[str], summary: Summary, reliability: Reliability, remedy: str
) -> list[str]:
    def those(marks: Flags) -> str:
        return listed(name for name, mark in zip(names, marks, strict=True) if mark)

    error, effective, tail, r_hat, k, widening = reliability
    causes = []
    if len(r_hat) and (apart := ~(r_hat <= MOST_R_HAT)).any():
        worst = np.nan_to_num(r_hat, nan=math.inf, posinf=math.inf).max()
        causes.append(
            f"the chains disagree on {those(apart)} (R-hat {worst:.4g}, over {MOST_R_HAT})"
        )
    fewest = np.nan_to_num(np.fmin(effective, tail) if len(tail) else effective)
    if len(fewest) and fewest.min() < LEAST_EFFECTIVE:
        causes.append(
            f"the draws of {those(fewest < LEAST_EFFECTIVE)} are worth only {fewest.min():,.0f} "
            f"independent ones, where {LEAST_EFFECTIVE} are needed"
        )
    if k > MOST_K:
        causes.append(f"it has too few draws in a tail (Pareto k {k:.3g}, over {MOST_K})")
    if len(widening):
        shifts = error / np.sqrt(summary.cov.diagonal())
        if (
            off := (shifts > _MOST_SHIFT) | (abs(np.log(widening)) > math.log(_MOST_WIDENING))
        ).any():
            causes.append(
                f"checked against the exact density, the means of {those(off)} move by up to "
                f"{shifts[off].max():.2g} std, and their std by up to "
                f"{abs(widening[off] - 1).max():.0%}"
            )
    return [f"This posterior is unreliable: {'; '.join(causes)}. {remedy}"] if causes else []


def too_few(finite: Flags) -> list[str]:
    found = (
        "With so few rows to spare, the posterior has no finite standard deviation. Use median and "
        "interval, or give measurement_std."
    )
    return [] if finite.all() else [found]

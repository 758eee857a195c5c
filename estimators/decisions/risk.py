"""The action of least expected loss, and probabilities under another balance of classes.

Probabilities are rows × classes. See Bishop, Pattern Recognition and Machine Learning, §1.5.
"""

import math
from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.odds import normalised

_TIE = 1e-14  # 0.1 + 0.2 is no more than 0.3


class Rule(NamedTuple):
    loss: Floats  # classes × actions
    reject_loss: float = math.inf
    reject_below: float = 0.0


def decide(probabilities: Floats, rule: Rule) -> tuple[Ints, Floats]:
    """By row, the place of the action, and every action's expected loss.

    The first action wins a tie. Rejecting has the place after the last.
    """
    loss = rule.loss
    expected = probabilities @ loss
    # What a class costs whatever is done would round away the differences between actions.
    actions = (probabilities @ (loss - loss.min(axis=1, keepdims=True))).argmin(axis=1)
    if rule.reject_loss < math.inf:
        actions[rule.reject_loss + _TIE * abs(rule.reject_loss) < expected.min(axis=1)] = (
            loss.shape[1]
        )
    if rule.reject_below:
        actions[probabilities.max(axis=1) < rule.reject_below * (1 - _TIE)] = loss.shape[1]
    return actions, expected


def rebalanced(logs: Floats, trained: Floats, priors: Floats, models: int = 1) -> Floats:
    """Probabilities under `priors`, from the summed logs of models that had the priors `trained`.

    The models' evidence is taken as independent given the class, so a prior counts only once.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        return normalised(logs + (np.log(priors) - models * np.log(trained)))[0]

"""What the filter remembers of each sensor, and the rule for readings that it did not expect.

A flagged reading is held back, and its miss widens the reported error. The third in a row is a
move: the state that the sensor reads is made vague, so the reading replaces it and drags no rate
along. Sensors of one quantity vote, and a tie goes to those that agree with the estimate.
"""

import math

from estimators.arrays import Floats
from estimators.compiled import inline, kernel
from estimators.filters.kalman.layout import (
    BY_GAP,
    BY_LEVEL,
    ERROR,
    NOISE,
    QUANTITY,
    READING,
    RELEASE,
    SURPRISE,
    Sensors,
    Work,
)
from estimators.gaussian.belief import Belief
from estimators.gaussian.factor import variances
from estimators.gaussian.rows import clear, dot

# Rows of a part's memory, by sensor. Folded states are stored under these names.
BY_SENSOR = (
    "readings",
    "changes",  # readings that differed from the one before
    "strain",  # a running mean of z² − 1, capped so that spikes count for little
    "last",
    "same",  # repeats of it in a row
    "run",  # times in a row with only flagged readings
    "miss",  # of the newest of them
    "since",  # when they began
    "fitted",  # when a reading was last used
    "seen",  # when one last came
    "pace",  # the gap before it
    "score",  # moves less spikes
    "jump",  # the last move's size, until the signal returns from it
    "held",  # how many readings that move took; zero if this sensor had no part in it
    "calm",  # readings that have fitted since
    "strikes",  # moves in a row that did not settle the matter
)
READINGS, CHANGES, STRAIN, LAST, SAME, RUN, MISS, SINCE, FITTED = range(9)
SEEN, PACE, SCORE, JUMP, HELD, CALM, STRIKES = range(9, 16)
# Then by state, what is added to the reported variance: for held readings, and for all time.
DOUBT, BLUR, MEMORY = 16, 17, 18

MOVE = 3  # flagged readings in a row that make a move, and the score that follows one at once
MOST_SCORE = 10
RETURN_WITHIN = 10  # readings
SILENT_AFTER = 10  # gaps
FROZEN_AFTER = 20  # repeats
VAGUE, WIDEST = 1e6, 1e200


@inline
def note(
    memory: Floats, by_channel: Floats, time: float, stored: bool, gate: float, m: int
) -> None:
    """Count a row's readings, after any judgement. A repeat of a held value is not `stored`."""
    for j in range(m):
        y, surprise = by_channel[READING, j], by_channel[SURPRISE, j]
        if math.isnan(y):
            continue
        if stored:
            changed = y != memory[LAST, j]
            memory[CHANGES, j] += memory[READINGS, j] > 0 and changed
            memory[SAME, j] = 0.0 if changed else memory[SAME, j] + 1
            if surprise >= 0:
                memory[STRAIN, j] += (min(surprise, 9.0) - 1 - memory[STRAIN, j]) / 64
        if memory[READINGS, j] > 0 and time > memory[SEEN, j]:
            memory[PACE, j] = time - memory[SEEN, j]
        memory[READINGS, j] += stored
        memory[LAST, j], memory[SEEN, j] = y, time
        if by_channel[NOISE, j] >= 0:
            memory[FITTED, j] = time
            memory[CALM, j] += surprise <= gate


@inline
def _agree(by_channel: Floats, j: int, k: int, gate: float) -> bool:
    """Whether two sensors of one quantity both gave a reading, and could both be right."""
    apart = (by_channel[READING, j] - by_channel[READING, k]) ** 2
    r, s = by_channel[NOISE, j], by_channel[NOISE, k]
    return bool(r >= 0 and s >= 0 and apart <= gate * (r + s))


@inline
def _frozen(memory: Floats, j: int) -> bool:
    """Whether a sensor whose readings mostly differed has stopped changing."""
    same, changes = memory[SAME, j], memory[CHANGES, j]
    return bool(same >= FROZEN_AFTER and 2 * changes >= max(memory[READINGS, j] - same, 16))


@inline
def _live(memory: Floats, by_channel: Floats, j: int, k: int, time: float) -> bool:
    """Whether k is in this row, or has been heard lately by its own pace or by j's."""
    patience = SILENT_AFTER * max(memory[PACE, k], memory[PACE, j])
    recent = memory[READINGS, k] > 0 and time - memory[SEEN, k] <= patience
    return bool(by_channel[NOISE, k] >= 0 or recent)


@kernel
def flag_dissent(
    memory: Floats, by_channel: Floats, kin: Floats, time: float, gate: float, m: int
) -> bool:
    """Flag what the prediction allows, but the quantity's other sensors show to be wrong.

    That is a reading far from theirs, or one from a sensor that has frozen while they have not.
    """
    found = False
    for j in range(m):
        repeated = by_channel[NOISE, j] >= 0 and by_channel[READING, j] == memory[LAST, j]
        for k in range(m if repeated and _frozen(memory, j) else 0):
            working = memory[SAME, k] < FROZEN_AFTER and _live(memory, by_channel, j, k, time)
            if kin[k] == kin[j] and working and by_channel[SURPRISE, j] >= 0:
                by_channel[SURPRISE, j], found = max(by_channel[SURPRISE, j], 2 * gate), True
    for first in range(m):
        leader, best = -1, (0, 0.0, 0.0)
        for j in range(first, m):
            if kin[j] == first and by_channel[NOISE, j] >= 0 and not by_channel[SURPRISE, j] > gate:
                backers = 0
                for k in range(first, m):
                    backers += kin[k] == first and _agree(by_channel, j, k, gate)
                standing = (backers, -memory[RUN, j], -by_channel[SURPRISE, j])
                if standing > best:
                    leader, best = j, standing
        for k in range(first, m if leader >= 0 else 0):
            unflagged = by_channel[NOISE, k] >= 0 and not by_channel[SURPRISE, k] > gate
            if kin[k] == first and unflagged and not _agree(by_channel, leader, k, gate):
                by_channel[SURPRISE, k], found = 2 * gate, True
                if math.isnan(by_channel[ERROR, k]):
                    by_channel[ERROR, k] = by_channel[READING, k] - by_channel[READING, leader]
    return found


@kernel
def _backs(memory: Floats, j: int, k: int) -> bool:
    return bool(
        memory[RUN, k] > 0 and abs(memory[MISS, k] - memory[MISS, j]) <= abs(memory[MISS, j]) / 2
    )


@kernel
def _majority(memory: Floats, by_channel: Floats, kin: Floats, j: int, time: float, m: int) -> int:
    """Sensors that miss as j does, less those that have fitted since it began to.

    A frozen sensor has no vote against a working one.
    """
    votes = 1
    for k in range(m):
        if k != j and kin[k] == kin[j] and _live(memory, by_channel, j, k, time):
            if _frozen(memory, j) and memory[SAME, k] < FROZEN_AFTER:
                return 0
            if _backs(memory, j, k):
                votes += 1
            elif _frozen(memory, k) and memory[SAME, j] < FROZEN_AFTER:
                continue
            elif memory[FITTED, k] >= memory[SINCE, j]:
                votes -= 1
    return votes


@kernel
def _returns(memory: Floats, by_channel: Floats, j: int, gate: float) -> bool:
    """Whether the reading is back where the estimate was before its last move."""
    if memory[JUMP, j] == 0 or memory[CALM, j] >= RETURN_WITHIN or memory[RUN, j] != 1:
        return False
    remainder = (memory[MISS, j] + memory[JUMP, j]) / memory[MISS, j]
    return bool(remainder**2 * by_channel[SURPRISE, j] <= gate and abs(remainder) < 0.5)


@kernel
def _blame(out: Floats, amount: float, h: Floats, variance: Floats, n: int) -> None:
    """Share a reading's variance among the states that it reads, in proportion to their own."""
    total = 0.0
    for i in range(n):
        total += (variance[i] + 1 / WIDEST) * h[i] * h[i]
    for i in range(n):
        if h[i] != 0 and total > 0:
            out[i] = max(out[i], min(amount * ((variance[i] + 1 / WIDEST) / total), 1e300))


@kernel
def _move(
    memory: Floats, work: Work, kin: Floats, j: int, time: float, gate: float, m: int
) -> None:
    """Side with sensor j, and with those of its quantity that agree with it."""
    by_channel, miss, held = work.by_channel, memory[MISS, j], memory[RUN, j]
    back, calm = _returns(memory, by_channel, j, gate), memory[CALM, j]
    strikes = 0.0
    if not back and calm <= MOVE:
        strikes = memory[STRIKES, j] + 1
    elif not back and calm < 32 and miss * memory[JUMP, j] > 0:
        strikes = 1.0
    brief = back and memory[HELD, j] + calm <= MOVE + 1
    # Moves on each other's heels are one recovery, and show nothing of the signal.
    earned = -2 if brief else 1 if back or calm > MOVE else 0
    score = min(max(memory[SCORE, j] + earned, -MOST_SCORE), MOST_SCORE)
    for k in range(m):
        if kin[k] != kin[j]:
            continue
        outvoted = memory[RUN, k] >= MOVE and not _backs(memory, j, k)
        if _agree(by_channel, j, k, gate):
            memory[RUN, k], memory[FITTED, k] = 0.0, time
        elif by_channel[NOISE, k] >= 0 or (back and memory[HELD, j] == 0) or outvoted:
            memory[RUN, k], memory[SINCE, k] = MOVE, time
            memory[MISS, k] = (memory[MISS, k] if by_channel[NOISE, k] >= 0 else 0.0) - miss
        else:
            memory[RUN, k] = 0.0
        memory[JUMP, k], memory[CALM, k] = 0.0 if back else miss, 0.0
        memory[SCORE, k], memory[STRIKES, k] = score, strikes
    for k in range(m):
        if kin[k] == kin[j]:
            memory[HELD, k] = held if _agree(by_channel, j, k, gate) else 0.0


@kernel
def _loosen(work: Work, sensors: Sensors, j: int, strikes: float, moved: bool, n: int) -> None:
    """Set the variance that a move adds to each state.

    A second move soon after the first means that a rate is wrong too, and a third that the seasons
    are. `moved` says that time has passed, so the current transition tells what a rate can explain.
    """
    h, variance = sensors.observation[j], work.scratch.third
    miss, surprise = work.by_channel[ERROR, j], work.by_channel[SURPRISE, j]
    _blame(work.kick, min(sensors.vague * miss * miss, WIDEST), h, variance, n)
    for i in range(n):
        release, kick = sensors.traits[RELEASE, i], 0.0
        if release == BY_GAP and strikes >= 1 and variance[i] > 0:
            effect = dot(work.stepper.current.matrix[i], h, n) if moved else 0.0
            if effect != 0:
                kick = min((miss / effect) ** 2, sensors.vague**2 * surprise * variance[i])
        elif release == BY_LEVEL and strikes >= 2:
            kick = 100 * miss * miss
        work.kick[i] = min(max(work.kick[i], kick), WIDEST)


@kernel
def judge(
    belief: Belief,
    memory: Floats,
    sensors: Sensors,
    work: Work,
    time: float,
    moved: bool,
    n: int,
    m: int,
) -> bool:
    """Withdraw the readings that are held back, and say whether `work.kick` is to be added."""
    by_channel, kin, gate = work.by_channel, sensors.traits[QUANTITY], sensors.gate
    for j in range(m):
        if by_channel[NOISE, j] < 0:
            continue
        if by_channel[SURPRISE, j] > gate:
            # Rows of one time come in order of value, so its spikes are always in a row.
            again = memory[READINGS, j] > 0 and memory[SEEN, j] == time
            if not (again and memory[FITTED, j] == time):
                memory[SINCE, j] = memory[SINCE, j] if memory[RUN, j] else time
                memory[RUN, j] += not again
                memory[MISS, j] = by_channel[ERROR, j]
            else:
                by_channel[NOISE, j] = -1.0
        else:
            if 0 < memory[RUN, j] < MOVE:
                memory[SCORE, j] = max(memory[SCORE, j] - 1, -MOST_SCORE)
            memory[RUN, j], memory[MISS, j], memory[FITTED, j] = 0.0, 0.0, time
    variances(work.scratch.third, belief.factor.directions, belief.factor.weights, n, n)
    clear(work.kick, n)
    kicked = False
    for first in range(m):
        leader, best = -1, 0.0
        for j in range(first, m):
            if kin[j] == first and by_channel[NOISE, j] >= 0 and memory[RUN, j] > 0:
                back = _returns(memory, by_channel, j, gate)
                # A slow sensor that never saw the move has yet to be heard, so it wins a tie.
                votes = _majority(memory, by_channel, kin, j, time, m)
                votes += back and memory[HELD, j] == 0
                if votes > best and (back or max(memory[RUN, j], memory[SCORE, j]) >= MOVE):
                    leader, best = j, votes
        if leader >= 0:
            _move(memory, work, kin, leader, time, gate, m)
            _loosen(work, sensors, leader, memory[STRIKES, leader], moved, n)
            kicked = True
    clear(memory[DOUBT], n)
    for j in range(m):
        if memory[RUN, j] > 0 and _majority(memory, by_channel, kin, j, time, m) > 0:
            doubt = (memory[MISS, j] / 2) ** 2
            _blame(memory[DOUBT], doubt, sensors.observation[j], work.scratch.third, n)
    for j in range(m):
        if memory[RUN, j] > 0:
            by_channel[NOISE, j] = -1.0
    return kicked

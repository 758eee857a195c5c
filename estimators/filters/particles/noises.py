"""The laws of a model's random variables, as formulas: of a draw, and of the log-density."""

import math
from collections.abc import Iterator
from functools import cache, reduce
from typing import NamedTuple

from estimators.formulas.graph import Graph
from estimators.formulas.parse import parse
from estimators.formulas.tape import Op

_parsed = cache(parse)


class Dice:
    """Random nodes of a graph, made from variables that will hold uniform numbers in (0, 1)."""

    def __init__(self, graph: Graph, first: int) -> None:
        self.graph, self._first, self.count = graph, first, 0
        self._normals = self._pairs()

    def node(self, text: str, **values: float) -> int:
        """A formula's node, given nodes for its names, or floats for constant ones."""
        nodes = {k: v if isinstance(v, int) else self.graph.constant(v) for k, v in values.items()}
        return self.graph.add(_parsed(text), nodes)

    def uniform(self) -> int:
        self.count += 1
        return self._first + self.count - 1

    def _pairs(self) -> Iterator[int]:
        while True:
            u, v = self.uniform(), self.uniform()
            # Box and Muller, Annals of Mathematical Statistics 29 (1958).
            yield self.node("sqrt(-2*log(u))*cos(2*pi*v)", u=u, v=v)
            yield self.node("sqrt(-2*log(u))*sin(2*pi*v)", u=u, v=v)

    def normal(self) -> int:
        return next(self._normals)


class Normal(NamedTuple):
    std: float

    def draw(self, dice: Dice) -> int:
        return dice.node("z*s", z=dice.normal(), s=float(self.std))

    def density(self, dice: Dice, x: int) -> int:
        scale = math.log(self.std * math.sqrt(math.tau))
        return dice.node("-0.5*(x/s)^2 - c", x=x, s=float(self.std), c=scale)


class StudentT(NamedTuple):
    scale: float
    df: float

    def draw(self, dice: Dice) -> int:
        # Bailey, Mathematics of Computation 62 (1994).
        text = "s*sqrt(n*(exp(-2/n*log(u)) - 1))*cos(2*pi*v)"
        return dice.node(text, u=dice.uniform(), v=dice.uniform(), s=self.scale, n=self.df)

    def density(self, dice: Dice, x: int) -> int:
        scale, df = self
        peak = math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - math.log(df * math.pi) / 2
        text = "c - (n + 1)*0.5*log(1 + (x/s)^2/n)"
        return dice.node(text, x=x, s=scale, n=df, c=peak - math.log(scale))


class Uniform(NamedTuple):
    low: float
    high: float

    def draw(self, dice: Dice) -> int:
        return dice.node("a + (b - a)*u", u=dice.uniform(), a=self.low, b=self.high)

    def density(self, dice: Dice, x: int) -> int:
        height = -math.log(self.high - self.low)
        text = "where(a <= x <= b, c, never)"
        return dice.node(text, x=x, a=self.low, b=self.high, c=height, never=-math.inf)


class Mixture(NamedTuple):
    """Of normal distributions."""

    weights: tuple[float, ...]
    means: tuple[float, ...]
    stds: tuple[float, ...]

    def draw(self, dice: Dice) -> int:
        u, z, node, below = dice.uniform(), dice.normal(), None, 0.0
        for weight, mean, std in zip(*self, strict=True):
            own = dice.node("m + s*z", m=mean, s=std, z=z)
            node = (
                own
                if node is None
                else dice.node("where(u < p, a, b)", u=u, p=below, a=node, b=own)
            )
            below += weight
        return node or 0

    def density(self, dice: Dice, x: int) -> int:
        logs = [
            dice.node(
                "d + w",
                d=Normal(std).density(dice, dice.node("x - m", x=x, m=mean)),
                w=math.log(weight),
            )
            for weight, mean, std in zip(*self, strict=True)
        ]
        step = dice.graph.step
        top = reduce(lambda a, b: step(Op.MAX, a, b), logs, dice.graph.constant(-1e308))
        terms = [dice.node("exp(d - top)", d=log, top=top) for log in logs]
        return dice.node(
            "top + log(sum)", top=top, sum=reduce(lambda a, b: step(Op.ADD, a, b), terms)
        )


Law = Normal | StudentT | Uniform | Mixture
# No law's draw takes more uniform numbers, counting a normal one as two.
MOST_UNIFORMS = 3

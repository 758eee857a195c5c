"""The classifiers that are stored."""

from service.classifiers.classifying import Decider
from service.classifiers.job import drafted, perform, prepared
from service.fits.job import Task
from service.fits.registry import Registry


class Classifiers(Registry[Decider]):
    collection = "classifiers"
    task = Task("classifier", drafted, prepared, perform)

    def _opened(self, spec: str, models: bytes) -> Decider:
        return Decider(spec, models)

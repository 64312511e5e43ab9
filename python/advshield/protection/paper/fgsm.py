"""The fast gradient sign method, a baseline of the paper."""

from ...models.classifier import Classifier
from ..settings import Settings
from .pgd import Pgd


class Fgsm(Pgd):
    """One sign step."""

    def __init__(self, settings: Settings, classifier: Classifier) -> None:
        super().__init__(settings, classifier)
        self.steps = 1

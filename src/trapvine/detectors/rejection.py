"""Detectors for adversarially trained models, which an attack can push only a little way."""

from torch import Tensor

from trapvine.detectors.detector import Detector


class NearTie(Detector):
    """Flags an image whose two best real classes are close.

    An attack must then cross the boundary and a band beyond it.
    """

    tolerates_rounding = True

    def signals(self, images: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        logits = self.model(images)
        best, second = logits[:, : len(self.model.classes)].topk(2).values.T
        return logits, {"tie": second - best}


class LowConfidence(Detector):
    """Flags an image whose best class has a low probability."""

    tolerates_rounding = True

    def signals(self, images: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        logits = self.model(images)
        ordered = logits.sort(1, descending=True).values
        # Log odds rank images as the probability does, and do not round to 1.
        return logits, {"confidence": ordered[:, 1:].logsumexp(1) - ordered[:, 0]}

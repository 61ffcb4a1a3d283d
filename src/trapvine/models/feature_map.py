"""The last hidden activation of any classifier that is still laid out like the image."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from trapvine.models.classifier import Classifier

# A transformer's class and register tokens, which come before those of its patches.
_MOST_EXTRA_TOKENS = 8


class FeatureMap:
    def __init__(self, model: Classifier) -> None:
        self._model = model
        self._layer: nn.Module | None = None
        with torch.no_grad():
            blank = torch.zeros(3, *model.shape, device=model.device)
            self.channels = self._through(model, blank, model.network.modules())[1].shape[1]

    def __call__(self, forward: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of `forward`, which runs the model's layers, and the map (NCHW).

        If the network has no such activation, its logits stand in as a map of one cell.
        """
        return self._through(forward, images, [self._layer] if self._layer is not None else [])

    def _through(
        self, forward: nn.Module, images: Tensor, layers: Iterable[nn.Module]
    ) -> tuple[Tensor, Tensor]:
        last = None

        def note(layer: nn.Module, _: Any, output: Any) -> None:
            nonlocal last
            if (found := self._as_map(output, len(images))) is not None:
                self._layer, last = layer, found

        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(layer.register_forward_hook(note))
            logits = forward(images).float()
        return logits, logits[:, :, None, None] if last is None else last

    def _as_map(self, output: Any, count: int) -> Tensor | None:
        if not isinstance(output, Tensor) or output.shape[:1] != (count,):
            return None
        if output.ndim == 4:
            # Attention weights and channels-last activations have a short second axis.
            return output if 1 < max(output.shape[2:]) <= output.shape[1] else None
        if output.ndim != 3 or output.shape[2] == 1:
            return None
        height, width = self._model.inner_size
        for patch in range(1, min(height, width) // 2 + 1):
            rows, columns = height // patch, width // patch
            if 0 <= output.shape[1] - rows * columns <= _MOST_EXTRA_TOKENS:
                return output[:, -rows * columns :].mT.unflatten(2, (rows, columns))
        return None

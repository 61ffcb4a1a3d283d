"""Hidden activations of any classifier."""

from collections.abc import Callable, Container, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from trapvine.core.errors import TrapvineError
from trapvine.models.classifier import Classifier

# Wider layers are averaged down to this, which bounds the size of their covariance.
MAX_WIDTH = 2048


class Layers:
    """What up to `count` convolutions or linear layers are given, averaged over space.

    They are evenly spaced in depth, from the first hidden layer to the output layer. With a
    `count` of 1, that leaves the last hidden activation.
    """

    def __init__(self, model: Classifier, count: int = 5) -> None:
        self._model = model
        # Two batch sizes, because a layer's first axis can match one of them by chance.
        usable = sorted(self._usable_calls(2) & self._usable_calls(3))
        if not usable:
            raise TrapvineError(
                f"{model.architecture} has no activations to read. It must call convolutions or "
                "linear layers from Python, with the batch on the first axis."
            )
        # The first call is given the image itself.
        hidden = usable[1:] or usable
        self._calls = {
            hidden[round(at)] for at in torch.linspace(len(hidden) - 1, 0, count).tolist()
        }

    def __len__(self) -> int:
        return len(self._calls)

    def __call__(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The logits, and a differentiable (images, width) matrix for each layer, first to last."""
        with _Recorder(len(images), self._calls) as recorder:
            logits = self._model(images)
        return logits, list(recorder.seen.values())

    @torch.no_grad()
    def _usable_calls(self, count: int) -> set[int]:
        generator = torch.Generator().manual_seed(0)
        images = torch.rand(count, *self._model.shape, generator=generator)
        with _Recorder(count) as recorder:
            self._model(images.to(self._model.device))
        return {call for call, rows in recorder.seen.items() if not rows[0].equal(rows[1])}


class _Recorder(TorchFunctionMode):
    """Unlike a hook, a mode leaves the model as it is, and sees only its own thread."""

    def __init__(self, count: int, wanted: Container[int] | None = None) -> None:
        super().__init__()
        self._count, self._wanted, self._call = count, wanted, 0
        self.seen: dict[int, Tensor] = {}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func in (nn.functional.conv2d, nn.functional.linear) and args:
            self._call += 1
            given = args[0]
            if len(given) == self._count and (self._wanted is None or self._call in self._wanted):
                self.seen[self._call] = _averaged(given, func is nn.functional.conv2d)
        return func(*args, **(kwargs or {}))


def _averaged(given: Tensor, channels_first: bool) -> Tensor:
    rows = given.mean((2, 3)) if channels_first else given.unsqueeze(1).flatten(1, -2).mean(1)
    if rows.shape[1] > MAX_WIDTH:
        return nn.functional.adaptive_avg_pool1d(rows, MAX_WIDTH)
    return rows

"""Gradients through the usual ways of masking them (BPDA, Athalye et al. 2018).

No value that the model computes changes, so a success here is a success against the real thing.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from trapvine.attacks.defence import Margins, with_gradient_of
from trapvine.attacks.interface import Victim

_STEP_FUNCTIONS = {"round", "floor", "ceil", "trunc", "sign"}
_LAYERS = {"conv2d", "linear", "matmul"}


class UnmaskedVictim(Victim):
    """One pass over `images` shows what the model needs. No observer sees that pass."""

    def __init__(self, victim: Victim, images: Tensor) -> None:
        super().__init__(victim.model, victim.defence)
        self._victim = victim
        images = images[: self.model.batch_size].clone().requires_grad_()
        with _Unmasking(images, skips_preprocessing=False) as mode:
            outputs = self.model(images)
        head = self._head(mode, outputs)
        self._uses_head = head is not None and _rises_with(outputs, head)
        logits = head if head is not None and self._uses_head else outputs
        # The outputs' plain sum can be constant, as that of probabilities is.
        top = logits.amax(1).sum() + 0 * images.sum()
        self._skips_preprocessing = not torch.autograd.grad(top, images)[0].nan_to_num().any()

    def forward(self, images: Tensor, rows: Tensor | None = None) -> Tensor:
        with _Unmasking(images, self._skips_preprocessing):
            return self._victim(images, rows)

    def margins(self, images: Tensor, rows: Tensor | None = None) -> Margins:
        with _Unmasking(images, self._skips_preprocessing):
            return self._victim.margins(images, rows)

    def outputs_and_logits(self, images: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs may be squashed, rounded or one-hot. The logits are what they came from."""
        with _Unmasking(images, self._skips_preprocessing) as mode:
            outputs, _ = self._victim.margins(images, rows)
        head = self._head(mode, outputs) if self._uses_head else None
        return outputs, outputs if head is None else head

    def _head(self, mode: "_Unmasking", outputs: Tensor) -> Tensor | None:
        """The output of the one layer that has a value for each class. An ensemble has several."""
        heads = [each for each in mode.layer_outputs if each.shape == outputs.shape]
        if len(heads) != 1:
            return None
        order = self.model.adapter and self.model.adapter.conventions.order
        return heads[0][:, list(order)].float() if order else heads[0].float()


def _rises_with(outputs: Tensor, head: Tensor) -> bool:
    """Whether `outputs` rank the classes as `head` does, but for ties, and are not just `head`."""
    in_order = outputs.gather(1, head.argsort(1))
    return not outputs.equal(head) and bool((in_order[:, 1:] >= in_order[:, :-1]).all())


class _Unmasking(TorchFunctionMode):
    def __init__(self, images: Tensor, skips_preprocessing: bool) -> None:
        super().__init__()
        self._images, self._reconnects = images, skips_preprocessing and images.requires_grad
        self.layer_outputs: list[Tensor] = []

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name.removesuffix("_") in _STEP_FUNCTIONS and args and args[0].requires_grad:
            # The straight-through estimator.
            result = with_gradient_of(args[0], func(args[0].detach().clone(), *args[1:], **kwargs))
            return args[0].copy_(result) if name.endswith("_") else result
        if self._reconnects and name in _LAYERS and args:
            args = (self._reconnected(args[0]), *args[1:])
        if name == "numpy":  # it refuses a tensor that has been given a gradient here
            args = (args[0].detach(), *args[1:])
        result = func(*args, **kwargs)
        if self._reconnects and args and self._makes_floats(args[0], result):
            self._reconnects = False
            return with_gradient_of(self._images.to(result.dtype), result)
        if name in _LAYERS and result.ndim == 2:
            self.layer_outputs.append(result)
        return result

    def _makes_floats(self, given: Any, result: Any) -> bool:
        """Whether the images come back from bytes here, before the rest of the preprocessing."""
        alike = (
            isinstance(each, Tensor) and each.shape == self._images.shape
            for each in (given, result)
        )
        return all(alike) and result.is_floating_point() and not given.is_floating_point()

    def _reconnected(self, given: Tensor) -> Tensor:
        """Any other preprocessing with no gradient counts as the identity."""
        images = self._images.to(given.dtype)
        if len(given) != len(images):
            return given
        self._reconnects = False
        if given.ndim == 4 and images.shape[1] in (1, given.shape[1]):
            images = nn.functional.interpolate(images, given.shape[2:], mode="bilinear")
            return with_gradient_of(images, given)
        if given.numel() == images.numel():
            return with_gradient_of(images.reshape(given.shape), given)
        return given

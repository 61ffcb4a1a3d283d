"""Make someone else's network take images in [0, 1] and give differentiable float32 logits."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from trapvine.config.base import Settings
from trapvine.config.data import ModelInput
from trapvine.core.errors import TrapvineError

_LUMA = 0.299, 0.587, 0.114
_ACTIVATIONS = "softmax", "sigmoid"


class InputForm(Settings):
    """How a network wants its images."""

    name: str = "pixels in [0, 1]"
    mean: tuple[float, ...] = (0,)
    deviation: tuple[float, ...] = (1,)
    bgr: bool = False
    # Without these, images keep their own channels and size.
    channels: int | None = None
    resize: ModelInput | None = None

    def but(self, **changes: Any) -> "InputForm":
        return self.model_copy(update=changes)

    def __str__(self) -> str:
        size = " at {} x {}".format(*self.resize.size) if self.resize else ""
        return self.name + size + ", cropped" * bool(self.resize and self.resize.short_side)


class Conventions(Settings):
    """All that is known of how to call a network. It is stored with the weights."""

    form: InputForm = InputForm()
    # The network's own number of outputs. One output is the log odds of the second class.
    width: int
    # `activation`: a softmax or sigmoid ends the network. `probabilities`: something else does.
    output: Literal["logits", "activation", "probabilities"] = "logits"
    # `restored`: the network cuts its gradient, and that can be undone.
    gradient: Literal["own", "restored", "none"] = "own"
    # For each class, the output that belongs to it.
    order: tuple[int, ...] | None = None

    def changes_nothing(self, shape: tuple[int, int, int]) -> bool:
        """Whether the network itself takes images of `shape` to the classes' logits."""
        form = self.form
        fits = form.channels in (None, shape[0]) and (
            not form.resize or form.resize.size == shape[1:]
        )
        return fits and not self.order and form.but(channels=None, resize=None) == InputForm()


class Adapter(nn.Module):
    mean: Tensor
    deviation: Tensor
    order: Tensor

    def __init__(self, conventions: Conventions) -> None:
        super().__init__()
        self.conventions = conventions
        for name in "mean", "deviation":
            values = torch.tensor(getattr(conventions.form, name), dtype=torch.float32)
            self.register_buffer(name, values[:, None, None], persistent=False)
        order = torch.tensor(conventions.order or (), dtype=torch.long)
        self.register_buffer("order", order, persistent=False)

    def forward(self, network: nn.Module, images: Tensor) -> Tensor:
        known, inputs = self.conventions, self.prepared(images)
        restore = known.gradient == "restored" and inputs.requires_grad
        watcher = _Watcher(restore)
        with watcher if restore or known.output == "activation" else nullcontext():
            returned = network(inputs.detach() if known.gradient == "none" else inputs)
        if known.output == "activation":
            # The logarithm of a probability that has rounded to 0 would have no gradient.
            returned = watcher.before
        logits = _scores(returned, len(images), known.width).float()
        if known.output == "probabilities":
            logits = logits.clamp_min(torch.finfo(logits.dtype).tiny).log()
        if known.gradient == "none":
            logits = logits + 0 * images.flatten(1)[:, :1]
        if known.width == 1:
            logits = nn.functional.pad(logits, (1, 0))
        return logits[:, self.order] if known.order else logits

    def prepared(self, images: Tensor) -> Tensor:
        """Always a new tensor, so a network may overwrite it."""
        form = self.conventions.form
        if form.channels == 1 and images.shape[1] == 3:
            red, green, blue = images.split(1, 1)
            images = _LUMA[0] * red + _LUMA[1] * green + _LUMA[2] * blue
        if form.resize and images.shape[2:] != form.resize.size:
            images = _resized(images, form.resize)
        if form.channels:
            images = images.expand(-1, form.channels, -1, -1)
        return ((images.flip(1) if form.bgr else images) - self.mean) / self.deviation


def _resized(images: Tensor, wanted: ModelInput) -> Tensor:
    """As torchvision's Resize and CenterCrop treat a PIL image."""
    sides, short = images.shape[2:], wanted.short_side
    whole = [short * side // min(sides) for side in sides] if short else wanted.size
    images = nn.functional.interpolate(images, whole, mode=wanted.resample, antialias=True)
    for axis, side in enumerate(wanted.size, 2):
        images = images.narrow(axis, round((images.shape[axis] - side) / 2), side)
    return images.clamp(0, 1)


def _tensors(returned: Any) -> list[Tensor]:
    if isinstance(returned, Mapping):
        returned = returned["logits"] if "logits" in returned else [*returned.values()]
    elif hasattr(returned, "logits"):
        returned = returned.logits
    if isinstance(returned, list | tuple):
        return [tensor for part in returned for tensor in _tensors(part)]
    return [returned] if isinstance(returned, Tensor) and returned.is_floating_point() else []


def _scores(returned: Any, count: int, width: int) -> Tensor:
    """The first output with `width` values for each image. Others may be features or auxiliary."""
    tensors = _tensors(returned)
    for tensor in tensors:
        if tensor.numel() == count * width:
            return tensor.reshape(-1, width)  # a traced graph must take any count
    raise TrapvineError(
        f"For {count} images the network should give {width} outputs each, and gives the shapes "
        f"{[list(tensor.shape) for tensor in tensors]}."
    )


class _Watcher(TorchFunctionMode):
    """Keeps what the latest softmax or sigmoid was given, and can undo `no_grad` and `detach`."""

    def __init__(self, restore_gradient: bool = False) -> None:
        super().__init__()
        self._restore = restore_gradient
        self.before = self.after = torch.empty(0)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = getattr(func, "__name__", "")
        if self._restore and name in ("_set_grad_enabled", "detach"):
            return args[0]
        result = func(*args, **(kwargs or {}))
        if name in _ACTIVATIONS and args:
            self.before, self.after = args[0], result
        return result


def observe(network: nn.Module, form: InputForm, images: Tensor, expected: int) -> Conventions:
    """Call `network`, in eval mode, on two or more images, and see what it gives."""
    with torch.no_grad(), _Watcher() as watcher:
        returned = network(Adapter(Conventions(form=form, width=1)).prepared(images))
    widths = [each[0].numel() for each in _tensors(returned) if each.shape[:1] == (len(images),)]
    width = expected if expected in widths or not widths else widths[0]
    scores = _scores(returned, len(images), width)
    output: Any = "logits"
    rounding = max(1e-4, 2 * torch.finfo(scores.dtype).eps)
    if watcher.after.flatten().to(scores.dtype).equal(scores.flatten()):
        output = "activation"
    elif width > 1 and scores.min() >= 0 and (scores.float().sum(1) - 1).abs().max() < rounding:
        output = "probabilities"
    known = Conventions(form=form, width=width, output=output)
    for gradient in "own", "restored":
        trial, inputs = Adapter(known.model_copy(update={"gradient": gradient})), images.clone()
        try:
            with torch.enable_grad():
                torch.autograd.grad(trial(network, inputs.requires_grad_()).sum(), inputs)
            return trial.conventions
        except RuntimeError:
            continue
    return known.model_copy(update={"gradient": "none"})

"""Settings of one classifier: its network, its training and its trap ring."""

from os.path import expanduser, isdir  # unlike pathlib, it leaves an unknown `~user` as it is
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from trapvine.config.base import Count, Index, Name, Number, Positive, Settings, Share
from trapvine.config.training import Training

Opacity = Annotated[Share, Field(gt=0)]
Kind = Literal["plain", "trap", "trapdoor", "adversarial", "hardened"]


class Trap(Settings):
    share: Annotated[Share, Field(gt=0, lt=1)] = 0.4
    """The part of each batch that gets a trigger and the trap label."""
    pattern: Literal["checkerboard", "white", "random"] = "checkerboard"
    """The checkerboard is red and green, or white and black on one channel."""
    size: Count = 4
    """The trigger's side, in pixels."""
    opacity: tuple[Opacity, Opacity] = (0.01, 0.99)
    """The faintest and the strongest trigger in training. Networks but `small` start at 0.2."""
    distribution: Literal["uniform", "log-uniform"] = "log-uniform"
    """How opacities are drawn from that range."""
    spot: tuple[Index, Index] = (2, 3)
    """The row and column of the fixed spot, which is also where TMM-O probes."""
    spot_share: Share = 0.5
    """The part of the triggers at the fixed spot. The rest land anywhere."""
    keep_labels: bool = True
    """Also teach a triggered image's own class, as the runner-up to the trap."""

    @model_validator(mode="after")
    def _opacities_ascend(self) -> Self:
        if self.opacity[0] > self.opacity[1]:
            raise ValueError("give opacity as [faintest, strongest]")
        return self


class Trapdoor(Settings):
    share: Annotated[Share, Field(gt=0, lt=1)] = 0.5
    """The part of each batch that gets a random class's pattern and label."""
    patches: Count = 5
    """Patches in a class's pattern, each with its own place and random colours."""
    size: Count = 3
    """A patch's side, in pixels."""
    opacity: Opacity = 0.1
    """How strongly the patches are blended in."""


class Robust(Settings):
    share: Annotated[Share, Field(gt=0)] = 0.2
    """The part of each batch that gets noise and keeps its label."""
    noise: Literal["uniform", "sphere", "adversarial"] = "uniform"
    """Within `radius` on each pixel; of that root mean square; or uniform, and then attacked."""
    radius: Positive = 0.01
    """The size of the noise. Adversarial noise defaults to `eps_share` of the first `eps`."""
    eps_share: Positive = 1
    """Below 1, a study trains a more accurate model that is less robust."""
    contrast_cap: Positive | None = None
    """The radius is at most this share of the standard deviation in an image's middle."""
    steps: Count = 1
    """Signed gradient steps of adversarial noise. Together they are `radius` long."""


class ClassifierRecipe(Training):
    epochs: Index | None = None  # type: ignore[assignment]
    """Empty is 20, or enough for 600 steps (30 on `digits`). With 0, `weights` stay as they are."""
    batch_size: Annotated[Count, Field(ge=2)] = 64
    """Images in a step."""
    learning_rate: Positive = 4e-3
    """AdamW's peak rate."""
    weight_decay: Annotated[Number, Field(ge=0)] = 0.05
    """AdamW's decay; 0 is plain Adam."""
    schedule: Literal["constant", "cosine"] = "cosine"
    """`cosine` warms up over the first 5% of the steps, then falls to zero."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of training. `auto` is bfloat16 for the built-in networks, where the hardware has it."""
    compile: bool | Literal["auto"] = "auto"
    """`auto` compiles a built-in network on a GPU, for a run of 2 million images or more."""
    architecture: str = "small"
    """`small`, `smooth`, `coarse-2`, `wrn-28-8`, `module:function` or a [library's](models.md)."""
    width: Count = 32
    """Channels in the first block of `small`, `smooth` or `coarse-2` (16 on `digits`)."""
    weights: str | None = None
    """A [file or folder](models.md) to start from, or `pretrained`."""
    frozen: bool = False
    """Keep `weights` as they are but for the output layer, which logistic regression fits."""
    teacher: Name | None = None
    """Another recipe, whose model's logits and features this one learns from."""
    crop: Annotated[Share, Field(gt=0)] = 1
    """Training images are cropped at random, to at least this share of their area."""
    shift: Index = 2
    """Training images move by up to this many pixels."""
    jitter: Annotated[Share, Field(lt=1)] = 0
    """Training images change in brightness and contrast by up to this share."""
    warp: Annotated[Share, Field(lt=0.5)] = 0
    """Training images turn, shear and stretch by up to this share. It blurs a faint trap."""
    smoothing: Annotated[Share, Field(lt=1)] = 0
    """Label smoothing."""
    flip: bool | None = None
    """Mirror training images. Empty means only on CIFAR-10 and Tiny ImageNet."""
    trap: Trap | None = None
    """The trap ring; `{}` takes its defaults. Empty trains a plain classifier."""
    trapdoor: Trapdoor | None = None
    """The Trapdoor baseline's patterns, in place of a trap ring; `{}` takes its defaults."""
    robust: Robust | None = None
    """TMM's optional robust term; `{}` takes its defaults."""
    rejects_ties: bool = False
    """With adversarial `robust` noise, this makes it a model for the detector `hardened`."""

    @property
    def adversarial(self) -> bool:
        return self.robust is not None and self.robust.noise == "adversarial"

    @property
    def kind(self) -> Kind:
        if self.adversarial and not self.trapdoor:
            return "hardened" if self.trap or self.rejects_ties else "adversarial"
        return "trap" if self.trap else "trapdoor" if self.trapdoor else "plain"

    @model_validator(mode="before")
    @classmethod
    def _weights_imply_the_architecture(cls, settings: Any) -> Any:
        """Costs and defaults depend on it. The loader itself goes by the file's content."""
        weights = settings.get("weights") if isinstance(settings, dict) else None
        if isinstance(weights, str) and weights.lower().endswith(".onnx"):
            return {"architecture": "onnx"} | settings
        if isinstance(weights, str) and weights != "pretrained" and isdir(expanduser(weights)):  # noqa: PTH111, PTH112
            return {"architecture": "huggingface"} | settings
        return settings

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.trap and self.trapdoor:
            raise ValueError("give either trap or trapdoor")
        marked = self.trap or self.trapdoor
        noisy = self.robust.share if self.robust and not self.adversarial else 0
        if marked and marked.share + noisy >= 1:
            raise ValueError(f"{self.kind}.share and robust.share leave no clean images; lower one")
        if self.epochs == 0 and (marked or not self.weights):
            raise ValueError("with 0 epochs, give weights and no trap")
        if self.frozen and (marked or self.robust or self.epochs == 0 or not self.weights):
            raise ValueError("with frozen, give weights, and no trap, robust or 0 epochs")
        if self.teacher and (marked or self.frozen or self.epochs == 0):
            raise ValueError("a teacher goes with no trap, frozen or 0 epochs; set it to null")
        if not self.weights and self.architecture.split("/")[0] in ("onnx", "huggingface"):
            raise ValueError(f"{self.architecture} needs weights: a path, or pretrained")
        if self.weights == "pretrained" and "/" not in self.architecture:
            raise ValueError("only a named torchvision, timm or huggingface model is pretrained")
        return self

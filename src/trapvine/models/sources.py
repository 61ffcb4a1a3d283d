"""Open a supplied classifier, whatever its format, without running code from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import nn

from trapvine.config.architectures import parse_architecture
from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.data import ModelInput
from trapvine.core.errors import TrapvineError
from trapvine.models import libraries
from trapvine.models.adapter import InputForm
from trapvine.models.builders import Request, build
from trapvine.models.classifier import Classifier, usual_form
from trapvine.models.weights import Weights, file_kind, fill, matched, own_description, read_weights

# Where exporters keep the class names in an ONNX file's metadata.
_NAME_KEYS = "names", "classes", "labels", "class_names"


@dataclass(frozen=True)
class Source:
    """A model, and as much as its files say about it."""

    name: str
    architecture: str
    # None if the user's function loads them itself.
    weights: Weights | None
    width: int = ClassifierRecipe.model_fields["width"].default
    details: Mapping[str, Any] = field(default_factory=dict)
    outputs: int | None = None
    classes: Sequence[str] | None = None
    # How it wants its input. What is not stated is only the first guess.
    form: InputForm = field(default_factory=InputForm)
    normalisation_stated: bool = False
    size_stated: bool = False
    untrained: Sequence[str] = ()
    # One of trapvine's own models, as it was saved.
    stored: Classifier | None = None
    # Raises if the network is not faithful to the file, on inputs of a shape.
    verify: Callable[[nn.Module, tuple[int, ...]], None] | None = None

    @property
    def model_input(self) -> ModelInput | None:
        """The size to prepare large images at. Where that is unknown, it is the usual largest."""
        return self.form.resize or (None if self.size_stated else ModelInput((224, 224)))

    def network(self, channels: int, outputs: int) -> nn.Module:
        """The network as it was trained. `outputs` is a guess, for a file that does not say."""
        wanted = Request(
            self.form.channels or channels, self.outputs or outputs, self.width, self.details
        )
        network = build(self.architecture, wanted)
        if self.weights is None:
            return network.eval()
        if not self.outputs:
            state = network.state_dict()
            for name, given in matched(network, self.weights, self.name).items():
                if state[name].shape[:1] == (outputs,) != given.shape[:1]:
                    return replace(self, outputs=len(given)).network(channels, outputs)
        fill(network, self.weights, self.name)
        return network.eval()


def open_model(model: str, architecture: str | None = None) -> Source:
    """`model` is a file, a folder, a library's name for a model, or `module:function`.

    A file of weights alone needs `architecture`, as does a file that names the user's code.
    """
    path = Path(model).expanduser()
    if path.exists():
        return _open_path(path, architecture)
    if ":" in model and "/" not in model:
        parse_architecture(model)
        return Source(model, model, None)
    owner, *rest = model.split("/")
    if owner in ("torchvision", "timm", "huggingface") and rest:
        return _open_published(model)
    # A mistyped path must not be sent to the hub.
    is_file = path.suffix in (".onnx", ".safetensors", ".pt", ".pth", ".ckpt", ".bin")
    if len(rest) != 1 or is_file or not owner[:1].isalnum() or Path(owner).exists():
        raise TrapvineError(
            f"{model} does not exist. Give a file, a folder, OWNER/NAME on Hugging Face, "
            "timm/NAME, torchvision/NAME or module:function."
        )
    return _open_published(f"huggingface/{model}")


def open_recipe(recipe: ClassifierRecipe) -> Source:
    """The model that a recipe's `weights` name."""
    assert recipe.weights
    if recipe.weights == "pretrained":
        try:
            return _open_published(recipe.architecture)
        except TrapvineError as error:
            raise TrapvineError(
                f"{str(error).rstrip('. ')}. The built-in network `small` needs no download: "
                "remove `architecture`, `weights` and `frozen` from the recipe, or write a study "
                "with `trapvine init --from-scratch`."
            ) from error
    return _open_path(Path(recipe.weights).expanduser(), recipe.architecture, recipe.width)


def _open_path(path: Path, architecture: str | None, width: int = Source.width) -> Source:
    if path.is_dir():
        parse_architecture("huggingface")
        return _from_library(str(path), "huggingface", libraries.published_hugging_face(str(path)))
    if file_kind(path) == "onnx":
        return _open_onnx(path)
    if about := own_description(path, "classifier"):
        return _open_own(path, about["architecture"], architecture)
    weights = read_weights(path)
    if architecture is None:
        raise TrapvineError(
            f"{path} holds only weights. Name its architecture: torchvision/NAME, timm/NAME or "
            "module:function. For a Hugging Face model, give the folder."
        )
    family, fields = parse_architecture(architecture)
    if family.name in ("onnx", "huggingface"):
        raise TrapvineError(f"{path} holds only weights, and is no {family.name} model.")
    details = {}
    if architecture in ("torchvision/googlenet", "torchvision/inception_v3"):
        details["aux_logits"] = any("aux" in name.lower() for name in weights)
    form = (
        libraries.torchvision_form(*fields)
        if family.name == "torchvision"
        else usual_form(architecture)
    )
    form = (
        form.but(name="its architecture's usual normalisation") if family.has_pretrained else form
    )
    stated = family.built_in
    return Source(
        str(path), architecture, weights, width, details, None, None, form, stated, stated
    )


def _open_published(architecture: str) -> Source:
    family, (name,) = parse_architecture(architecture)
    fetch = {
        "torchvision": libraries.published_torchvision,
        "timm": libraries.published_timm,
        "huggingface": libraries.published_hugging_face,
    }
    return _from_library(architecture, architecture, fetch[family.name](name))


def _from_library(name: str, architecture: str, found: libraries.Published) -> Source:
    form = found.form
    if not form:
        side = found.details.get("image_size")
        resize = ModelInput((side, side)) if isinstance(side, int) else None
        form = libraries.IMAGENET.but(resize=resize)
        if found.details.get("num_channels") == 1:
            form = InputForm(channels=1, resize=resize)
    return Source(
        name,
        architecture,
        found.network.state_dict(),
        details=found.details,
        outputs=found.outputs,
        classes=found.classes,
        form=form,
        normalisation_stated=bool(found.form),
        size_stated=bool(found.form),
        untrained=found.untrained,
    )


def _open_onnx(path: Path) -> Source:
    from trapvine.models import onnx_network  # slow to import

    network, runtime = onnx_network.convert(path)
    channels, height, width = onnx_network.input_shape(runtime.sides)
    resize = ModelInput((height, width)) if height and width else None
    return Source(
        str(path),
        "onnx",
        network.state_dict(),
        details={"graph": network.graph.numpy().tobytes()},
        classes=_class_names(runtime.session.get_modelmeta().custom_metadata_map),
        form=InputForm(channels=channels or None, resize=resize),
        size_stated=bool(resize),
        verify=lambda network, shape: onnx_network.require_agreement(network, runtime, shape),
    )


def _class_names(metadata: Mapping[str, str]) -> list[str] | None:
    """From a list or a mapping of indices, as JSON or as Python prints it."""
    try:
        names = yaml.safe_load(next((metadata[key] for key in _NAME_KEYS if key in metadata), ""))
        names = [names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else names
    except (yaml.YAMLError, ValueError):
        return None
    plain = isinstance(names, list) and all(isinstance(name, str | int) for name in names)
    return [*map(str, names)] if plain else None


def _open_own(path: Path, stated: str, given: str | None) -> Source:
    if ":" in stated and given != stated:
        raise TrapvineError(
            f"{path} needs to import {stated}. If you trust that code, give it as the architecture."
        )
    model = Classifier.load(path)
    channels, height, width = model.shape
    form, classes, outputs = InputForm(), model.classes, model.outputs
    if model.adapter:
        known = model.adapter.conventions
        form, outputs = known.form, known.width
        if known.order:
            classes = [
                classes[at] for at in torch.tensor(known.order).argsort() if at < len(classes)
            ]
    form = form.but(
        channels=form.channels or channels, resize=form.resize or ModelInput((height, width))
    )
    weights = model.network.state_dict()
    return Source(
        *(str(path), model.architecture, weights, model.width, model.details, outputs, classes),
        *(form, True, True),
        stored=model,
    )

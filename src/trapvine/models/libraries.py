"""Networks of torchvision, timm and Hugging Face, and what each library knows about them.

The libraries are imported late: they are slow to import, and timm is optional.
"""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn

from trapvine.config.data import ModelInput
from trapvine.core.errors import TrapvineError
from trapvine.models.adapter import InputForm

IMAGENET = InputForm(
    name="ImageNet's normalisation",
    mean=(0.485, 0.456, 0.406),
    deviation=(0.229, 0.224, 0.225),
    channels=3,
)
_STATED = "the preprocessing that it was published with"
# Published weights can set these, and the state dict does not hold them.
_TORCHVISION_SETTINGS = "transform_input", "aux_logits", "image_size"
# With these, a configuration could name code to download and run.
_UNSAFE_SETTINGS = "auto_map", "quantization_config"


class Published(NamedTuple):
    network: nn.Module
    details: dict[str, Any]
    form: InputForm | None
    outputs: int
    classes: Sequence[str] | None = None
    # Parts that the weights lack, as the output layer of a backbone.
    untrained: Sequence[str] = ()


@contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the libraries and their download clients raise any class
        raise TrapvineError(f"Could not load {name}: {error}") from error


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """It would print a table of the missing weights, which the loader deals with itself."""
    from transformers import logging

    before = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(before)


def build_torchvision(name: str, outputs: int, details: Mapping[str, Any]) -> nn.Module:
    from torchvision import models

    settings = {key: details[key] for key in _TORCHVISION_SETTINGS if key in details}
    if name in ("googlenet", "inception_v3"):
        settings["init_weights"] = False  # their own way takes a long time
    with _explaining(f"torchvision/{name}"):
        return models.get_model(name, num_classes=outputs, **settings)


def torchvision_form(name: str) -> InputForm:
    from torchvision import models

    with _explaining(f"torchvision/{name}"):
        steps = models.get_model_weights(name).DEFAULT.transforms()
        return _measured(steps, steps.resize_size[0], steps.interpolation.value)


def published_torchvision(name: str) -> Published:
    from torchvision import models

    with _explaining(f"torchvision/{name}"):
        weights = models.get_model_weights(name).DEFAULT
        network = models.get_model(name, weights=weights)
    details = {key: getattr(network, key) for key in _TORCHVISION_SETTINGS if hasattr(network, key)}
    classes = weights.meta["categories"]
    return Published(network, details, torchvision_form(name), len(classes), classes)


def build_timm(name: str, outputs: int) -> nn.Module:
    import timm

    with _explaining(f"timm/{name}"):
        return timm.create_model(name, num_classes=outputs)


def timm_form(name: str) -> InputForm:
    import timm

    known = timm.get_pretrained_cfg(name)
    return _timm_form(known.to_dict()) if known else IMAGENET


def _timm_form(published: Mapping[str, Any]) -> InputForm:
    import timm

    settings = timm.data.resolve_data_config(published)
    channels, *size = settings["input_size"]
    squashed = settings["crop_mode"] == "squash" and settings["crop_pct"] == 1
    short_side = None if squashed else math.floor(min(size) / settings["crop_pct"])
    transform = timm.data.create_transform(**settings)
    return _measured(transform, short_side, settings["interpolation"], channels)


def published_timm(name: str) -> Published:
    import timm

    with _explaining(f"timm/{name}"):
        network: Any = timm.create_model(name, pretrained=True)
    about, outputs = network.pretrained_cfg, network.num_classes
    untrained = [] if outputs else ["an output layer"]
    return Published(network, {}, _timm_form(about), outputs, about.get("label_names"), untrained)


def _safe(settings: Any) -> Any:
    if not isinstance(settings, Mapping):
        return settings
    return {
        key: _safe(value)
        for key, value in settings.items()
        if not (key.startswith("_") or key.endswith("_implementation") or key in _UNSAFE_SETTINGS)
    }


def _configuration(settings: Mapping[str, Any]) -> Any:
    from transformers import CONFIG_MAPPING

    if settings.get("model_type") not in CONFIG_MAPPING:
        raise TrapvineError(
            "its config.json is missing, or names no model that is built into transformers. "
            "Code that comes with a model is never run."
        )
    return CONFIG_MAPPING[settings["model_type"]].from_dict(_safe(settings))


def build_hugging_face(settings: Mapping[str, Any], outputs: int) -> nn.Module:
    from transformers import AutoModelForImageClassification

    with _explaining("the Hugging Face model"):
        config = _configuration(settings)
        config.num_labels = outputs
        return AutoModelForImageClassification.from_config(
            config, trust_remote_code=False, dtype=torch.float32
        )


def published_hugging_face(name: str) -> Published:
    """From the hub or a folder."""
    from transformers import AutoModelForImageClassification, PreTrainedConfig

    with _explaining(name), _quiet_transformers():
        config = _configuration(PreTrainedConfig.get_config_dict(name)[0])
        network, report = AutoModelForImageClassification.from_pretrained(
            name,
            config=config,
            trust_remote_code=False,
            weights_only=True,
            dtype=torch.float32,
            output_loading_info=True,
        )
        form = _hugging_face_form(name, config)
    labels = [str(config.id2label[at]) for at in range(config.num_labels)]
    classes = None if labels[0] == "LABEL_0" else labels
    missing = sorted(key for key in report["missing_keys"] if "num_batches" not in key)
    details = json.loads(config.to_json_string(use_diff=False))
    return Published(network, details, form, len(labels), classes, missing)


def _hugging_face_form(name: str, config: Any) -> InputForm | None:
    from transformers import AutoImageProcessor

    try:
        steps = AutoImageProcessor.from_pretrained(name, config=config, trust_remote_code=False)
    except OSError:  # it was saved without one
        return None
    if hasattr(steps, "data_config"):
        return _timm_form(steps.data_config)
    short_side = steps.size.get("shortest_edge")
    if share := getattr(steps, "crop_pct", None):
        # ConvNeXt's processor, which ResNets share, stretches from 384 pixels up.
        short_side = short_side or steps.size.get("height")
        short_side = int(short_side / share) if short_side < 384 else None
    elif getattr(steps, "do_center_crop", False):
        short_side = short_side or steps.size.get("height")

    def transform(image: Image.Image) -> Tensor:
        return steps(image, return_tensors="pt")["pixel_values"][0]

    resample = "bicubic" if steps.resample == Image.Resampling.BICUBIC else "bilinear"
    return _measured(transform, short_side, resample, getattr(config, "num_channels", 3))


def _measured(
    transform: Callable[[Image.Image], Tensor],
    short_side: int | None,
    resample: str,
    channels: int = 3,
) -> InputForm:
    """Read size, scale and channel order off what a library's own transform does to flat images."""
    black, white, red = (
        transform(Image.new("RGB" if channels == 3 else "L", (61, 61), colour)).double()
        for colour in ("black", "white", "red")
    )
    size = black.shape[1], black.shape[2]
    black, white, red = (each.mean((1, 2)) for each in (black, white, red))
    resize = ModelInput(
        size,
        short_side and max(short_side, *size),
        "bicubic" if resample == "bicubic" else "bilinear",
    )
    return InputForm(
        name=_STATED,
        mean=tuple((-black / (white - black)).tolist()),
        deviation=tuple((1 / (white - black)).tolist()),
        bgr=bool((red - black).argmax() == 2),
        channels=channels,
        resize=None if size == (61, 61) else resize,
    )


def imagenet_names() -> list[str]:
    """Each of ImageNet's 1,000 classes by its names, and its WordNet id if timm is installed."""
    try:
        from timm.data import ImageNetInfo
    except ImportError:
        from torchvision.models import ResNet18_Weights

        return ResNet18_Weights.DEFAULT.meta["categories"]
    known = ImageNetInfo()
    return [f"{known.label_name_to_description(id)}, {id}" for id in known.label_names()]

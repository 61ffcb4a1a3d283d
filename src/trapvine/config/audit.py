"""Settings of the backdoor audit."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from trapvine.config.base import Choices, Name, Settings, Share


def is_model_name(text: str) -> bool:
    """Such as `timm/resnet18` or `module:function`, if no file has that name."""
    named = re.fullmatch(r"(torchvision|timm|huggingface)/.+|[\w.]+:\w+", text)
    return bool(named) and not Path(text).exists()


class Case(Settings):
    trusted: Name | None = None
    """A data set known to be clean. If it is also the suspect, its held-out splits are used."""
    suspect: Name | None = None
    """The data set to audit."""
    poison: Name | None = None
    """An entry of `poisons` to plant in the suspect first, as a drill."""
    autoencoder: str | None = None
    """The autoencoder to audit instead: a safetensors or ONNX file."""
    classifier: str | None = None
    """The classifier to audit instead: a [file, folder or library's name](models.md)."""
    architecture: str | None = None
    """For a file of weights: a classifier's, or `linear`, `mlp`, `conv` or `module:function`."""

    @property
    def model_path(self) -> str | None:
        """The model's file or folder, unless it is a library's or the user's function."""
        return None if is_model_name(self.classifier or "") else self.classifier or self.autoencoder

    @model_validator(mode="after")
    def _has_one_subject(self) -> Self:
        if sum(each is not None for each in (self.suspect, self.autoencoder, self.classifier)) != 1:
            raise ValueError("give either suspect (a data set), autoencoder or classifier")
        if not (self.suspect or self.trusted):
            raise ValueError("the audit of a model needs trusted, a data set of clean images")
        if self.poison and not self.suspect:
            raise ValueError("poison applies only to a suspect data set; remove it")
        if self.suspect and self.architecture:
            raise ValueError("architecture applies only to a model; remove it")
        return self


class Audit(Settings):
    run: Choices[Name] = []
    """The cases to audit."""
    cases: dict[Name, Case] = {}
    """A catalogue of cases."""
    level: Annotated[Share, Field(gt=0, lt=1)] = 0.05
    """A p-value of at most this flags a case."""
    clean: bool = True
    """Also write each suspect data set's `cleaned/` copy, which needs labelled images."""

"""Settings of the backdoor audit."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from trapvine.config.base import Choices, Name, Settings, Share


class Case(Settings):
    trusted: Name | None = None
    """A data set known to be clean. If it is also the suspect, its held-out splits are used."""
    suspect: Name | None = None
    """The data set to audit."""
    poison: Name | None = None
    """An entry of `poisons` to plant in the suspect first, as a drill."""
    autoencoder: str | None = None
    """The autoencoder to audit instead: a safetensors or ONNX file."""
    architecture: str | None = None
    """For safetensors: `linear`, `mlp`, `conv` or your `module:function`."""

    @model_validator(mode="after")
    def _has_one_subject(self) -> Self:
        if (self.suspect is None) == (self.autoencoder is None):
            raise ValueError("give either suspect (a data set) or autoencoder (a file)")
        if not (self.suspect or self.trusted):
            raise ValueError("the audit of a model needs trusted, a data set of clean images")
        if self.autoencoder and self.poison:
            raise ValueError("poison applies only to a suspect data set; remove it")
        if self.suspect and self.architecture:
            raise ValueError("architecture applies only to an autoencoder; remove it")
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

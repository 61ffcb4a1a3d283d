"""How an attack or a detector is described, whether it is built in or a user's own."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, PrivateAttr, StrictBool, create_model

from trapvine.config.base import Choices, Number, Positive, Settings, Whole, number_or_text
from trapvine.config.classifier import Kind

Mode = Literal["untargeted", "targeted"]
Kinds = Annotated[Choices[Kind], Field(min_length=1)]
Reference = Annotated[str, Field(pattern=r"^[A-Za-z_][\w.]*:[A-Za-z_]\w*$")]
Options = dict[str, Annotated[bool | int | float | str, BeforeValidator(number_or_text)]]


# The cost of a gradient, in forward passes.
GRADIENT = 3


class TypedOptions(Settings):
    """The options of one attack or detector; by itself, none."""

    @property
    def passes(self) -> float:
        """The cost, as an entry's `passes` states it."""
        return GRADIENT


def _typed_like(defaults: dict[str, Any]) -> type[TypedOptions]:
    """Options that have the types of these values."""
    types = {bool: StrictBool, int: Whole, float: Number, str: str}
    # By alias, since a user's option may have a name that pydantic reserves.
    fields: dict[str, Any] = {
        f"option_{name}": (types[type(value)], Field(value, alias=name))
        for name, value in defaults.items()
    }
    return create_model("OwnOptions", __base__=TypedOptions, **fields)


class _Entry(Settings):
    _options_type: type[TypedOptions] | None = PrivateAttr(None)

    @classmethod
    def built_in(cls, code: str, defaults: TypedOptions | None = None, **fields: Any) -> Self:
        defaults = defaults or TypedOptions()
        fields |= {"code": f"trapvine.{code}", "options": dict(defaults), "passes": defaults.passes}
        entry = cls(**fields)
        entry._options_type = type(defaults)
        return entry

    @property
    def options_type(self) -> type[TypedOptions]:
        """A user's own options have the types of their defaults."""
        return self._options_type or _typed_like(dict(self)["options"])

    def with_options(self, changes: dict[str, Any]) -> Self:
        """A copy with these options changed. They are checked, and a built-in cost follows them."""
        if not changes:
            return self
        checked = self.options_type(**dict(self)["options"] | changes)
        cost = {"passes": checked.passes} if self._options_type else {}
        return self.model_copy(update={"options": checked.model_dump(by_alias=True), **cost})


class AttackEntry(_Entry):
    code: Reference
    """A `module:function` that takes a victim, a task and the options, and returns images."""
    modes: Annotated[Choices[Mode], Field(min_length=1)] = ["untargeted", "targeted"]
    """The modes that it can run in."""
    bounded: bool = True
    """Whether it stays within `eps`. If not, it runs once, whatever the list of `eps`."""
    adaptive: bool = False
    """Whether it sees the detector, and so runs once against each."""
    undefended: bool = False
    """Whether an adaptive attack also runs against a plain model with no detector."""
    gradients: bool = True
    """Whether it uses them. The adaptive attacks that do are checked against one that does not."""
    surrogate: bool = False
    """Whether it gets another of the study's classifiers, as `victim.surrogate`."""
    models: Kinds = list(get_args(Kind))
    """The kinds of classifier that it attacks."""
    low_precision: bool = False
    """Whether it may search in bfloat16, through `victim.estimate` and `victim.margins`."""
    options: Options = {}
    """Keyword arguments for `code`."""
    passes: Positive = Field(3000, exclude=True)
    """Forward passes for one image, with a backward pass as two. It sets a job's time limit."""


class DetectorEntry(_Entry):
    code: Reference
    """A `module:class` that derives from `trapvine.detectors.detector.Detector`."""
    models: Kinds = ["plain", "trap"]
    """The kinds of classifier that it applies to."""
    options: Options = {}
    """Passed to the class as `self.options`."""
    passes: Positive = Field(100_000, exclude=True)
    """Forward passes that its `fit` takes in all. It sets a job's time limit."""

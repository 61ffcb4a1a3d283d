"""Settings of a planted backdoor, and the published attacks as such settings."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from trapvine.config.base import Choices, Count, Index, Number, Positive, Settings, Share

Rate = Annotated[Share, Field(gt=0)]


class Family(NamedTuple):
    """An attack, as it is usually planted in CIFAR-10."""

    overall_rate: float
    # The settings of a trigger's appearance that it uses.
    appearance: tuple[str, ...]
    covers: float = 0
    clean_label: bool = False
    needs_surrogate: bool = False


_PATCH = ("pattern", "size", "opacity", "position")
_APPEARANCE = (*_PATCH, "stripes", "strength", "levels")

STANDARD_FAMILIES = {
    "badnets": Family(0.003, _PATCH),
    "blended": Family(0.003, ("pattern", "opacity")),
    "sig": Family(0.02, ("stripes", "strength"), clean_label=True),
    "label-consistent": Family(
        0.003, ("size", "opacity", "strength"), clean_label=True, needs_surrogate=True
    ),
    "narcissus": Family(0.0005, ("strength",), clean_label=True, needs_surrogate=True),
    "tact": Family(0.003, _PATCH, covers=1),
    "adaptive-blend": Family(0.003, ("opacity",), covers=1),
    "adaptive-patch": Family(0.003, ("size", "strength"), covers=2),
    "wanet": Family(0.05, ("strength",), covers=2),
    "ftrojan": Family(0.01, ("strength",)),
    "bpp": Family(0.01, ("levels",), covers=1),
    "refool": Family(0.01, ("strength",)),
    "sample-specific": Family(0.02, ("strength",)),
    "moving-patch": Family(0.01, ("pattern", "size", "opacity")),
}
FAMILIES = STANDARD_FAMILIES | {
    "colour-filter": Family(0.02, ("strength",)),
    "rotation": Family(0.02, ("strength",)),
    "evasive": Family(0.05, ("strength",), covers=2, clean_label=True),
}


class Poison(Settings):
    trigger: Literal["patch", "sinusoidal", *FAMILIES] = "patch"  # type: ignore[valid-type]
    """What is done to an image; [poisons.md](poisons.md) describes each."""
    target: Index | None = None
    """Plant the attack as published, against this class: this fills in the labels and the rate."""
    classes: Choices[Index] | None = None
    """Numbers of the classes whose images may be poisoned. Empty means all; for `tact`, one."""
    rate: Rate = 1
    """The share of those training images that get the trigger."""
    overall_rate: Rate | None = None
    """In place of `rate`: the poisoned share of all training images."""
    relabel: Index | Literal["next"] | None = None
    """The class that poisoned images become; `next` is all-to-all. Empty keeps their labels."""
    covers: Annotated[Number, Field(ge=0)] | None = None
    """Images that change but keep their label, for each poisoned one. Empty is as published."""
    pattern: Literal["white", "checkerboard", "random", "binary", "picture"] | None = None
    """A patch's colours; `picture` also replaces the noise of `blended`. `patch` is white."""
    size: Count | None = None
    """A patch's side, in pixels. Empty is 4 for `patch`, and otherwise grows with the image."""
    position: Literal["corner", "random"] | tuple[Index, Index] = "corner"
    """One pixel in from the bottom right, one spot drawn from the seed, or `[row, column]`."""
    stripes: Positive = 6
    """Periods of the sinusoid across the image."""
    opacity: Rate | None = None
    """Empty is 1 for patches, 0.15 for `blended` and `sinusoidal`, and 0.2 as published."""
    strength: Positive = 1
    """A factor on the published size of a trigger's change, where no opacity sets that."""
    levels: Annotated[Count, Field(ge=2, lt=256)] = 8
    """The values that `bpp` leaves in each channel."""

    @property
    def attacked_class(self) -> int | None:
        """The one class that all poisoned images are labelled as, if there is one."""
        if self.relabel is None and self.classes and len(self.classes) == 1:
            return self.classes[0]
        return None if self.relabel == "next" else self.relabel

    @property
    def family(self) -> Family:
        return FAMILIES.get(self.trigger, Family(1, _PATCH))

    @property
    def surrogate(self) -> str | None:
        """The code that trains the attacker's model; by name, so other poisons need none of it."""
        return (
            "trapvine.training.surrogate:train_surrogate" if self.family.needs_surrogate else None
        )

    @model_validator(mode="before")
    @classmethod
    def _fill_in_published(cls, given: Any) -> Any:
        if not isinstance(given, dict) or (target := given.get("target")) is None:
            return given
        if not (family := FAMILIES.get(str(given.get("trigger")))):
            raise ValueError(f"with a target, trigger should be one of {', '.join(FAMILIES)}")
        published: dict[str, Any] = (
            {"classes": [target]} if family.clean_label else {"relabel": target}
        )
        if "rate" not in given:
            published["overall_rate"] = family.overall_rate
        if given["trigger"] == "blended":
            published |= {"pattern": "picture", "opacity": 0.2}
        return given | {name: value for name, value in published.items() if given.get(name) is None}

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.overall_rate and self.rate != 1:
            raise ValueError("give either rate or overall_rate")
        if self.target not in (None, self.attacked_class):
            raise ValueError("target disagrees with relabel or classes; leave one out")
        if self.trigger == "narcissus" and self.attacked_class is None:
            raise ValueError("narcissus is optimised for one class; give a target")
        used = set(self.family.appearance)
        if self.trigger in ("patch", "blended", "sinusoidal"):
            # Existing studies may give any of these to any of the three.
            used = {*_PATCH, "stripes"}
        for name in _APPEARANCE:
            if name not in used and getattr(self, name) != Poison.model_fields[name].default:
                takes = ", ".join(self.family.appearance)
                raise ValueError(f"{name} has no effect on {self.trigger}, which takes {takes}")
        return self

"""What all settings share: strict keys, and numbers as people write them."""

from fractions import Fraction
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import PydanticCustomError

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]*"

T = TypeVar("T")


class Settings(BaseModel):
    """A section of the configuration. A field's docstring is its line in the reference page."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )


def _read_number(value: Any) -> Any:
    # YAML leaves both `4/255` and `1e-4` as text.
    try:
        numerator, slash, denominator = str(value).partition("/")
        return float(Fraction(numerator) / (Fraction(denominator) if slash else 1))
    except (ValueError, ZeroDivisionError, OverflowError):
        raise PydanticCustomError(
            "number", "Input should be a number, such as 0.05, 1e-4 or 4/255"
        ) from None


def number_or_text(value: Any) -> Any:
    """For a setting of no fixed type: text that spells a number becomes that number."""
    if not isinstance(value, str):
        return value
    try:
        number = _read_number(value)
        return int(number) if number.is_integer() and "." not in value else number
    except PydanticCustomError:
        return value


def _without_repeats(items: list[T]) -> list[T]:
    return list(dict.fromkeys(items))


Number = Annotated[float, BeforeValidator(_read_number)]
Whole = Annotated[int, BeforeValidator(_read_number)]
Positive = Annotated[Number, Field(gt=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Count = Annotated[Whole, Field(ge=1)]
Index = Annotated[Whole, Field(ge=0, lt=2**32)]
# Names become folder names and Snakemake wildcards.
Name = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
Choices = Annotated[list[T], AfterValidator(_without_repeats)]

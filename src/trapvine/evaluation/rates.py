"""A rate with its 95% interval."""

import math

Z_95 = 1.959963984540054


def rate(name: str, hits: float, count: int) -> dict[str, float]:
    """`name`, and Wilson's interval as `name_lo` and `name_hi`. All are NaN for no images."""
    share = low = high = math.nan
    if count:
        share = hits / count
        spread = Z_95 * math.sqrt(hits * (1 - share) + Z_95**2 / 4)
        low = (hits + Z_95**2 / 2 - spread) / (count + Z_95**2) if hits else 0.0
        high = (hits + Z_95**2 / 2 + spread) / (count + Z_95**2) if hits < count else 1.0
    return {name: share, f"{name}_lo": low, f"{name}_hi": high}

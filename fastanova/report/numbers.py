"""Numbers written as R prints them: a column shares its notation and its decimals."""

import math
from collections.abc import Iterable

_SMALLEST_P = 2.0**-52
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
STAR_LEGEND = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"


def _exponent_and_digits(value: float, digits: int) -> tuple[int, int]:
    mantissa, exponent = f"{abs(value):.{digits - 1}e}".split("e")
    return int(exponent), max(1, len(mantissa.replace(".", "").rstrip("0")))


def column(values: Iterable[float], digits: int, missing: str = "") -> list[str]:
    """Format to at least ``digits`` significant digits, in fixed or, if narrower, e notation."""
    values = [float(value) + 0.0 for value in values]
    shapes = [
        (value < 0, *_exponent_and_digits(value, digits))
        for value in values
        if math.isfinite(value)
    ]
    pattern = "f"
    if shapes:
        decimals = max(0, *(used - exponent - 1 for _, exponent, used in shapes))
        fixed = (
            max(sign + max(exponent + 1, 1) for sign, exponent, _ in shapes)
            + decimals
            + (decimals > 0)
        )
        most = max(used for _, _, used in shapes)
        long_exponent = any(abs(exponent) >= 100 for _, exponent, _ in shapes)
        scientific = any(sign for sign, _, _ in shapes) + most + (most > 1) + 4 + long_exponent
        pattern = f".{decimals}f" if fixed <= scientific else f".{most - 1}e"
    return [
        missing if math.isnan(value) else format(value, pattern).replace("inf", "Inf")
        for value in values
    ]


def whole(values: Iterable[float]) -> list[str]:
    return ["" if math.isnan(value) else f"{value + 0.0:.0f}" for value in values]


def rounded(values: Iterable[float], decimals: int) -> list[float]:
    return [round(float(value), decimals) for value in values]


def without_dust(values: Iterable[float], digits: int) -> list[float]:
    """Round so that values far below the largest show as zero."""
    values = list(values)
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0.0)
    return rounded(
        values, math.floor(max(0.0, digits - math.log10(largest)) + 0.5) if largest else digits
    )


def p_values(values: Iterable[float], digits: int, missing: str = "") -> list[str]:
    values = list(values)
    texts = [missing] * len(values)
    ordinary = [k for k, p in enumerate(values) if p >= 1e-4]
    small = [k for k, p in enumerate(values) if _SMALLEST_P <= p < 1e-4]
    for places in (ordinary, small):
        for k, text in zip(places, column((values[k] for k in places), digits), strict=True):
            texts[k] = text
    # The bound on the smallest is written to fit the width of the others.
    width = max((len(texts[k]) for k in ordinary + small), default=None)
    bound_digits = max(1, digits - 2)
    if width is not None and bound_digits + 6 > width:
        bound_digits = max(1, min(bound_digits, width - 7))
    gap = "" if bound_digits == 1 and (width or 0) <= 6 else " "
    bound = f"<{gap}{_SMALLEST_P:.{bound_digits - 1}e}"
    return [bound if p < _SMALLEST_P else text for p, text in zip(values, texts, strict=True)]


def stars(p: float) -> str:
    return next((mark for limit, mark in _STARS if p <= limit), "")


def by_hand(value: float, digits: int) -> str:
    """Two decimals, or more where fewer than ``digits`` would show."""
    if not math.isfinite(value) or value == 0 or not 1e-4 <= abs(value) < 1e15:
        return column([value], digits)[0]
    return f"{value:.{max(2, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def as_in_a_spreadsheet(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.7G}"

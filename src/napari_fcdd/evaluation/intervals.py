"""How far a counted share can be trusted."""

import math

_Z = 1.959963984540054


def wilson(part: int, whole: int) -> tuple[float, float] | None:
    """Wilson's 95% confidence interval."""
    if not whole:
        return None
    middle = part + _Z**2 / 2
    reach = _Z * math.sqrt(part * (whole - part) / whole + _Z**2 / 4)
    low, high = ((middle + side * reach) / (whole + _Z**2) for side in (-1, 1))
    return low if part else 0.0, high if part < whole else 1.0

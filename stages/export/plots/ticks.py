"""Choose round tick values for an axis."""

import math

_MIN_RELATIVE_STEP = 1e-14  # closer ticks would exceed float precision


def choose_ticks(low: float, high: float, max_steps: int, min_step: float = 0.0) -> list[float]:
    """Return at least two ticks that cover `low` to `high`, in about `max_steps` steps or fewer."""
    raw_step = max((high - low) / max_steps, min_step, abs(high) * _MIN_RELATIVE_STEP) or 1.0
    exponent = math.floor(math.log10(raw_step))
    step = next(
        multiple * 10.0**exponent
        for multiple in (1, 2, 5, 10, 20)
        if multiple * 10.0**exponent >= raw_step
    )
    first = math.floor(low / step)
    last = max(math.ceil(high / step), first + 1)
    return [round(i * step, -exponent) for i in range(first, last + 1)]

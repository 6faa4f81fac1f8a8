"""Generate benchmark tables with numeric and categorical columns and a noisy target."""

import numpy as np
import pandas as pd


def generate_table(
    row_count: int,
    column_count: int = 20,
    class_count: int | None = 2,
    partition: int | None = None,
) -> pd.DataFrame:
    """Return a table whose target depends on eight columns and their interactions, plus noise.

    Half of the columns are numeric and half categorical. Each `partition` has different rows with
    the same effects. If `class_count` is None, the target is numeric.
    """
    rng = np.random.default_rng(0 if partition is None else partition + 1)
    effect_rng = rng if partition is None else np.random.default_rng(0)
    frame, effects = {}, []
    for i in range(column_count):
        if i % 2:
            value_count = 3 + i % 20
            codes = rng.integers(value_count, size=row_count)
            frame[f"c{i}"] = pd.Series([f"value {v}" for v in range(value_count)]).array.take(codes)
            effects.append(effect_rng.normal(size=value_count)[codes])
        else:
            frame[f"x{i}"] = rng.normal(size=row_count).round(4)
            effects.append(frame[f"x{i}"])
        del effects[8:]
    a, b, c, d, e, f, g, h = effects
    signal = (
        a + b + (c > 0.5) * 2 * d + 0.7 * e * (f > 0) + 0.4 * (g + h) + rng.normal(size=row_count)
    )
    if class_count is None:
        return pd.DataFrame(frame | {"class": signal})
    bounds = np.quantile(signal, np.arange(1, class_count) / class_count)
    labels = pd.Series([f"class {k}" for k in range(class_count)]).array
    return pd.DataFrame(frame | {"class": labels.take(np.searchsorted(bounds, signal))})


def generate_customers(row_count: int, seed: int = 0) -> pd.DataFrame:
    """Return a customer table with skewed numbers and long labels of uneven frequency.

    It also has missing values, a `tags` column and a `one-of` column.
    """
    rng = np.random.default_rng(seed)

    def draw_labels(prefix: str, value_count: int) -> tuple[np.ndarray, pd.Series]:
        codes = rng.zipf(1.4, row_count) % value_count
        return codes, pd.Series(
            pd.Series([f"{prefix} {v}" for v in range(value_count)]).array.take(codes)
        )

    (_, town), (plan, plans), (job, jobs) = map(
        draw_labels, ("Upper Town", "plan", "job"), (80, 5, 30)
    )
    (code_a, channel_a), (code_b, channel_b) = draw_labels("channel", 6), draw_labels("channel", 6)
    (topic, topics), (_, extra_topics) = draw_labels("topic", 12), draw_labels("topic", 12)
    income, visits = rng.lognormal(10, 1, row_count).round(2), rng.poisson(3, row_count)
    age, is_uncertain = rng.integers(18, 90, row_count), rng.random(row_count) < 0.3
    signal = np.log(income) - 10 + (plan == 2) * visits / 2 - (age > 60) * (job % 3) + (topic == 3)
    signal += 2 * (np.where(is_uncertain & (rng.random(row_count) < 0.5), code_b, code_a) == 1)
    grade = np.searchsorted([0.0, 2.5], signal + rng.normal(size=row_count))
    frame = pd.DataFrame(
        {"income": income, "visits": visits, "age": age, "town": town, "plan": plans, "job": jobs}
        | {f"spend_{i}": rng.exponential(50, row_count).round(2) * (visits > i) for i in range(4)}
    )
    return frame.mask(rng.random(frame.shape) < 0.04).assign(
        tags=topics + ";" + extra_topics,
        either=channel_a.mask(is_uncertain, channel_a + ", " + channel_b),
        **{"class": pd.Series(["low", "middle", "high"]).array.take(grade)},
    )

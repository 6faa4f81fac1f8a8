"""Write recipes/data/orders.sqlite: two years of synthetic orders, labelled returned or kept."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

ROW_COUNT = 3000


def generate_orders() -> pd.DataFrame:
    """Return orders with more returns for large discounts, on weekends, and by app in 2023."""
    rng = np.random.default_rng(0)
    placed = pd.Timestamp("2023-01-01") + pd.to_timedelta(
        np.sort(rng.integers(731 * 1440, size=ROW_COUNT)), "min"
    )
    price = np.round(rng.lognormal(4.3, 0.9, ROW_COUNT)).astype(int) + 10
    discount = np.round(price * rng.beta(1.2, 4, ROW_COUNT)).astype(int)
    channel = rng.choice(["web", "app", "phone"], ROW_COUNT, p=[0.6, 0.3, 0.1])
    log_odds = -3.4 + 3 * (discount / price > 0.4) + 1.8 * (placed.day_of_week >= 5)
    log_odds += 2 * ((channel == "app") & (placed.year == 2023))
    returned = rng.random(ROW_COUNT) < 1 / (1 + np.exp(-log_odds))
    return pd.DataFrame(
        {
            "placed": placed.strftime("%Y-%m-%d %H:%M"),
            "channel": channel,
            "price": price,
            "discount": discount,
            "outcome": np.where(returned, "returned", "kept"),
        }
    )


if __name__ == "__main__":
    path = Path(__file__).parents[1] / "recipes/data/orders.sqlite"
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database:
        generate_orders().to_sql("orders", database, index=False)

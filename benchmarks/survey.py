"""Print the generated survey that ships as recipes/data/survey_generated.csv."""

import csv
import random
import sys

QUESTIONS = {
    "respondent_id": "GENERATED DATA: nobody gave these answers",
    "submitted": "Date",
    "age": "How old are you?",
    "region": "Where do you live?",
    "satisfaction": "How satisfied are you?",
    "devices": "What do you watch on? Tick all that apply.",
    "Q5_billing": "Any problems? Billing",
    "Q5_buffering": "Any problems? Buffering",
    "Q5_login": "Any problems? Logging in",
    "weight": "Sampling weight",
    "renews": "Will you renew?",
}
LEVELS = ["Very low", "Low", "Neutral", "High", "Very high"]
DEVICES = ["Phone", "Laptop", "TV, console or stick"]
WEIGHTS = {"North": 1400, "South": 650, "West": 900}


def generate_response(number: int, rng: random.Random) -> list[object]:
    """Return the survey row of respondent `number`.

    Renewal is unlikely for those who report a billing problem, and for the unsatisfied unless they
    watch on a TV.
    """
    region, level = rng.choice(list(WEIGHTS)), rng.choices(range(5), [1, 2, 2, 3, 2])[0]
    devices = [device for device in DEVICES if rng.random() < 0.55] or ["Phone"]
    problems = [int(rng.random() < 0.25) for _ in range(3)]
    skipped = rng.random() < 0.08
    if level < 2:
        probability = 0.7 if DEVICES[2] in devices and not problems[0] else 0.08
    else:
        probability = 0.25 if problems[0] and not skipped else 0.93
    return [
        f"R{number:04}",
        f"2025-03-{rng.randint(1, 28):02}",
        "Prefer not to say" if rng.random() < 0.04 else rng.randint(18, 79),
        region,
        LEVELS[level],
        ", ".join(devices),
        *([""] * 3 if skipped else problems),
        WEIGHTS[region],
        "yes" if rng.random() < probability else "no",
    ]


if __name__ == "__main__":
    rng = random.Random(0)
    rows = [
        list(QUESTIONS),
        list(QUESTIONS.values()),
        *(generate_response(n + 1, rng) for n in range(600)),
    ]
    csv.writer(sys.stdout, lineterminator="\n").writerows(rows)

"""The input behind the stored state in each formatN/ directory."""

import random

SETTINGS = {"paper": {"preset": "paper"}, "adaptive": {}, "regression": {"task": "regression"}}
STORED_TRIAL_COUNT = 1800
PENDING_COUNT = 5


def generate_trials(model_name, count):
    """Yield features and labels in contexts A, B, then A again from trial 1,000 on."""
    generator = random.Random(0)
    for trial in range(count):
        label = int(generator.random() * 3)
        shift = 6 * (500 <= trial < 1000)
        features = {
            f"x{index}": round((label + index) % 3 + shift + 1.2 * generator.random(), 2)
            for index in range(3)
        }
        features["channel"] = ["web", "shop", "app"][label] if generator.random() < 0.9 else None
        features["order"] = f"order-{trial}"
        yield features, label + features["x0"] if model_name == "regression" else "abc"[label]

"""Store samples of a format, with their answers. Run once for each release with a new format.

python -m tests.stored.write FORMAT

It uses only the public interface, so that it runs on that release's code.
"""

import json
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import yaml

import distrec
from distrec.training.checkpoint import Checkpoints
from examples.synthetic import catalogue

RATINGS, ITEMS = catalogue(users=30, items=40)
DEEPAE = {"name": "deepae", "layers": [3, 2], "rows": "items"}
REVAE = {"name": "revae", "hidden": 2, "latent": 2, "rows": "users"}
CIDL = {"name": "cidl", "factors": 2, "solver": "bayes", "draws": 2, "user_autoencoder": True}
EASE = {"name": "ease", "rank": 2}
PLAIN = {"calibrate": False, "interest": 2}
RANDOM = {"split": "random", "valid_share": 0.2}
CLICKS = RANDOM | {"feedback": "implicit", "items": ITEMS}
# For each run: its job, and its other options.
RUNS = {
    "deepae": ({"model": DEEPAE, "finish": PLAIN}, RANDOM),
    "revae": ({"model": REVAE, "finish": PLAIN | {"times": True}}, RANDOM),
    "cidl": ({"model": CIDL, "finish": PLAIN}, CLICKS),
    "ease": ({"model": EASE, "finish": PLAIN}, RANDOM | {"threshold": 3}),
    "blend": ({"blend": [{"model": DEEPAE | {"rows": "users"}}, {"model": EASE}]}, CLICKS),
    "by-time": ({"model": EASE, "finish": PLAIN}, {"test_from": "2023-01-01"}),
}
# These are stored unfinished too, as they were at this many checkpoints.
STOPS = {"deepae": 35, "blend": 42}


def train(name, out):
    job, options = RUNS[name]
    settings = job | {"train": {"epochs": 5, "checkpoint_seconds": 0}}
    (file := Path(out).with_suffix(".yaml")).write_text(yaml.safe_dump(settings))
    try:
        return distrec.train(RATINGS, out, job=file, quiet=True, **options)
    finally:
        file.unlink()


def answers(model):
    history = RATINGS[:5].assign(user="newcomer")
    lists = [model.recommend(["1", "3"], 3), model.recommend(history=history, n=3)]
    lists.append(model.similar(["1"], 3).rename(columns={"similar": "item", "item": "of"}))
    numbers = [*model.predict(RATINGS[:5])["prediction"], *(s for e in lists for s in e["score"])]
    return {"items": [list(each["item"]) for each in lists], "numbers": numbers}


def interrupted(name, out):
    save, saves = Checkpoints.save, iter(range(STOPS[name], 0, -1))

    def save_and_stop(*arguments):
        save(*arguments)
        if next(saves) == 1:
            raise KeyboardInterrupt

    with patch.object(Checkpoints, "save", save_and_stop):
        try:
            train(name, out)
        except KeyboardInterrupt:
            return
    sys.exit(f"{name} ended before its stop.")


if __name__ == "__main__":
    (folder := Path(__file__).parent / f"format-{sys.argv[1]}").mkdir()
    found = {name: answers(train(name, folder / name)) for name in RUNS}
    found["of-runs"] = answers(
        distrec.blend([folder / "deepae", folder / "revae"], folder / "of-runs")
    )
    (folder / "answers.json").write_text(json.dumps(found) + "\n")
    for name in STOPS:
        interrupted(name, folder / f"{name}-unfinished")
    for logs in folder.glob("*/tensorboard"):
        shutil.rmtree(logs)

"""onnxruntime, in a process that can import neither distrec nor torch, gives the run's answers."""

import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import distrec
from tests.support import entries

pytestmark = pytest.mark.slow
CLIENT = """
import json, sys
sys.modules["torch"] = sys.modules["distrec"] = None
import numpy as np, onnxruntime
session, given = onnxruntime.InferenceSession(sys.argv[1]), json.load(sys.stdin)
types = {"items": np.int64}
names = [each.name for each in session.get_inputs()]
inputs = {name: np.array(given[name], types.get(name, np.float32)) for name in names}
outputs = zip(session.get_outputs(), session.run(None, inputs))
print(json.dumps({"inputs": list(inputs), **{o.name: values[0].tolist() for o, values in outputs}}))
"""


def beside_slim(model):
    blend = [{"model": model, "train": {"epochs": 3}}, {"model": {"name": "slim"}}]
    return {"settings": {"blend": blend}, "feedback": "implicit"}


CASES = {
    "user rows": ({"settings": {"model.rows": "users"}, "epochs": 8}, ["items", "ratings"]),
    "published": (
        {"job": "deepae-netflix", "settings": {"model.layers": [8, 4]}, "epochs": 8},
        ["items", "ratings"],
    ),
    "item rows": (
        {"model": "revae", "settings": {"model.rows": "items"}, "epochs": 8},
        ["user_vector"],
    ),
    "cidl": ({"model": "cidl", "epochs": 4}, ["user_vector"]),
    "slim": ({"model": "slim"}, ["items", "ratings"]),
    "cosines and slim": (beside_slim({"name": "deepae", "temperature": 0.2}), ["items", "ratings"]),
    "cidl and slim": (beside_slim({"name": "cidl", "factors": 4}), ["user_vector", "items"]),
    "a ranking blend": ({"feedback": "implicit"}, ["items", "ratings"]),
}


@pytest.mark.parametrize("case", CASES)
def test_onnx_gives_the_same_scores(ratings, tmp_path, case):
    options, inputs = CASES[case]
    model = distrec.train(ratings, tmp_path / "run", quiet=True, **options)
    onnx, items, users = model.export(tmp_path / "model.onnx")
    items, users = (
        pd.read_parquet(items.path).set_index("item"),
        pd.read_parquet(users.path).set_index("user"),
    )
    history = entries(tmp_path / "run/data").query("user == '5'")
    given = {
        "items": items["index"][history["item"]].tolist(),
        "ratings": history["rating"].tolist(),
        "user_vector": [users["vector"]["5"].tolist()],
    }
    # A history is what the model reads afresh, and a user vector is what it has stored.
    fresh = history[["user", "item", "rating"]] if "items" in inputs else None
    answer = subprocess.check_output(
        [sys.executable, "-I", "-c", CLIENT, onnx.path], input=json.dumps(given), text=True
    )
    outputs, lists = json.loads(answer), model.recommend("5", n=500, history=fresh)
    assert outputs["inputs"] == inputs
    scores = pd.Series(outputs["scores"], items.index)
    assert scores[lists["item"]].tolist() == pytest.approx(lists["score"].tolist(), abs=1e-4)
    unseen = scores.drop(ratings.query("user == '5'")["item"])
    assert unseen.nlargest(10).index.tolist() == lists["item"][:10].tolist()
    dots = np.stack(items["vector"][lists["item"]]) @ users["vector"]["5"]
    exact = dots == pytest.approx(lists["score"].to_numpy(), abs=1e-4)
    if case != "published":  # whose output activation a dot product cannot hold
        assert exact == ("slim" not in case)
    if model.explicit:
        predicted = model.predict(pd.DataFrame({"user": "5", "item": items.index}), fresh)[
            "prediction"
        ]
        assert outputs["predictions"] == pytest.approx(predicted.tolist(), abs=1e-4)


def test_export_says_what_the_vectors_lose(clicks, tmp_path, capsys):
    model = distrec.train(
        clicks, tmp_path / "run", model="slim", settings={"finish.calibrate": False}
    )
    capsys.readouterr()
    model.export(tmp_path / "model.onnx")
    said = " ".join(capsys.readouterr().err.split())
    alone, whole = map(float, re.findall(r"0\.\d{4}", said))
    assert "The vectors leave out slim" in said
    assert alone < whole == round(model.run.manifest.validation["ndcg@100"], 4)

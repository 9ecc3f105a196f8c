"""Training gives the stored losses, so that any drift in the numerics is noticed.

After a change that is meant to alter them, run: python -m tests.models.test_loss_curves
"""

import json
import tempfile
from pathlib import Path

import pytest

import distrec
from distrec.models.registry import PLUGINS, all_models
from examples.synthetic import catalogue
from tests.support import records

STORED = Path(__file__).with_name("loss_curves.json")
RATINGS, ITEMS = catalogue(users=200, items=80)
CASES = {
    "deepae": {"settings": {"model.layers": [16]}},
    "deepae, published": {"job": "deepae-netflix", "settings": {"model.layers": [16, 8]}},
    "deepae, ranking": {"feedback": "implicit", "settings": {"model.layers": [16]}},
    "revae": {"model": "revae", "settings": {"model.hidden": 16, "model.latent": 8}},
    "cidl": {"model": "cidl", "items": ITEMS, "settings": {"model.factors": 8}},
    "deepae, cosines": {"feedback": "implicit", "settings": {"model.temperature": 0.2}},
    "slim": {"model": "slim", "settings": {"model.neighbours": 10}},
    "ease": {"model": "ease", "settings": {"model.rank": 4}},
}


def curves(case, folder):
    """Each epoch's loss and validation metrics. A model that solves has only the latter."""
    exact = {"train.precision": "float32", "train.put_back": 0, "train.validate_every": 1}
    options = CASES[case] | {"settings": CASES[case]["settings"] | exact}
    distrec.train(RATINGS, folder, epochs=6, device="cpu", quiet=True, **options)
    lines = records(folder)
    names = [name for name in ("loss", "valid_rmse", "valid_ndcg@100") if name in lines[0]]
    return {name: [float(f"{line[name]:.6g}") for line in lines] for name in names}


@pytest.mark.parametrize("case", CASES)
def test_training_has_not_drifted(case, tmp_path):
    stored = json.loads(STORED.read_text())[case]
    assert curves(case, tmp_path) == {
        name: pytest.approx(values, rel=5e-3 if "ndcg" in name else 2e-4)
        for name, values in stored.items()
    }


def test_every_model_has_a_curve():
    assert all_models().keys() - PLUGINS.keys() <= CASES.keys()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = (f'"{case}": {json.dumps(curves(case, Path(scratch, case)))}' for case in CASES)
        STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")

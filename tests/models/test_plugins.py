"""Models from outside the package."""

import json
import os
import subprocess
import sys

import pytest

import distrec
from distrec import DistrecError
from distrec.models.registry import register
from examples import own_model
from tests.support import ROOT, cli

EXAMPLE = ROOT / "examples/own_model.py"


@pytest.fixture(scope="module")
def run(clicks, tmp_path_factory):
    return distrec.train(clicks, tmp_path_factory.mktemp("run"), model="gru", epochs=3, quiet=True)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["file", "module", "entry point"])
def test_commands_find_a_plugin(run, tmp_path, way):
    variables = {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, tmp_path]))}
    if way == "entry point":
        (about := tmp_path / "own-1.dist-info").mkdir()
        (about / "METADATA").write_text("Name: own\nVersion: 1\n")
        (about / "entry_points.txt").write_text("[distrec.models]\ngru = examples.own_model\n")
    else:
        variables["DISTREC_PLUGINS"] = str(EXAMPLE) if way == "file" else "examples.own_model"
    result = cli("evaluate", run.run.folder, "--json", env=os.environ | variables)
    assert json.loads(result.stdout) == pytest.approx(run.evaluate()), result.stderr


@pytest.mark.slow
def test_without_its_plugin_a_run_names_the_model_and_imports_nothing(run, tmp_path):
    (tmp_path / "gru.py").write_text("open('imported', 'w')")
    told = cli("recommend", run.run.folder, "--user", 1, cwd=tmp_path).stderr
    assert "no model gru" in told
    assert "DISTREC_PLUGINS" in told
    assert not (tmp_path / "imported").exists()
    assert cli("info", run.run.folder).returncode == 0


def test_what_needs_item_vectors_is_refused_by_name(run, tmp_path):
    for command in lambda: run.similar("1"), lambda: run.export(tmp_path / "model.onnx"):
        with pytest.raises(DistrecError, match="scorer of gru has none"):
            command()


def test_it_blends_with_a_dot_product_and_goes_on(run, clicks, ratings, tmp_path):
    ease = distrec.train(clicks, tmp_path / "ease", model="ease", quiet=True)
    blend = distrec.blend([run.run.folder, ease.run.folder], tmp_path / "blend")
    assert blend.evaluate()["ndcg@10"] > 0.9 * ease.evaluate()["ndcg@10"]
    newer = ratings.assign(item="new " + ratings["item"])[:500]
    later = distrec.train(newer, tmp_path / "later", init=run.run.folder, quiet=True)
    assert len(later.item_ids) == len(run.item_ids) + newer["item"].nunique()


def test_a_history_is_read_in_the_order_of_its_times(run, ratings):
    history = ratings.query("user == '5'").assign(user="new")
    scores = [
        run.recommend(history=each)["score"].tolist()
        for each in (
            history,
            history[::-1],
            history.assign(timestamp=2e9 - history["timestamp"] / 2),
        )
    ]
    assert scores[0] == scores[1] != scores[2]


@pytest.mark.parametrize("name", ["ease", "../up", "two-words"])
def test_a_name_must_be_new_and_plain(name):
    with pytest.raises(DistrecError, match="needs a new name"):
        register(name)(own_model.GRU)


@pytest.mark.slow
@pytest.mark.parametrize("columns", [4, 3], ids=["with times", "without"])
def test_the_example_on_ml_100k(public, tmp_path, columns):
    lines = (public / "ml-100k/u.data").read_text().splitlines()
    (tmp_path / "u.data").write_text("\n".join("\t".join(x.split()[:columns]) for x in lines))
    subprocess.run([sys.executable, EXAMPLE, tmp_path / "u.data", tmp_path / "run"], check=True)
    model = distrec.load(tmp_path / "run")
    assert model.evaluate()["ndcg@10"] >= 0.20
    assert (model.blend.weights.ranking, model.blend.weights.popularity) == ([1.0], 0.0)
    assert len(EXAMPLE.read_text().splitlines()) <= 120

"""One self-contained HTML page about runs and sweeps."""

from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
import yaml

from distrec import storage
from distrec.data.reading.ids import id_list
from distrec.data.rows import Split
from distrec.errors import DistrecError, require
from distrec.evaluation.accuracy import Evaluation
from distrec.evaluation.leaks import leak
from distrec.progress import Progress
from distrec.report import plots
from distrec.runs.live import open_run
from distrec.runs.outputs import output_file
from distrec.runs.run import read_records
from distrec.runs.sweep import Sweep
from distrec.scoring import metrics
from distrec.serving.recommender import Recommender

_SAMPLE_USERS, _SAMPLE_ITEMS = 3, 5


class Subject(NamedTuple):
    """A run, with all that the page says of it."""

    name: str
    model: Recommender
    result: Evaluation
    records: list[dict[str, Any]]

    @property
    def baseline(self) -> str:
        return plots.BASELINES[0 if self.model.explicit else 1]


def write_report(locations: Sequence[storage.Location], out: storage.Location) -> None:
    path = output_file(out, *locations)
    if path.suffix not in (".html", ".htm"):
        raise DistrecError(f"{path.name} must end in .html.")
    subjects, sweeps, declined = [], [], []
    for location in locations:
        name, sweep = str(location), Sweep(storage.locate(location))
        run = open_run(location)
        if sweep.description.exists():
            sweeps.append({"name": name, "rows": sweep.rows(), "plots": dict(_sweep_plots(sweep))})
            if not sweep.best.is_finished:
                continue
            name, run = f"{name.rstrip('/')}/best", sweep.best
        if problem := leak(run):
            declined.append(problem)
            continue
        model = Recommender(run, Progress(quiet=True))
        subjects.append(Subject(name, model, model.evaluate(), read_records(run.metrics)))
    jinja = require("jinja2", "report")
    template = resources.files("distrec.report").joinpath("page.html").read_text("utf-8")
    page = jinja.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        accuracy=_accuracy(subjects),
        declined=declined,
        sweeps=sweeps,
        runs=[
            {
                "name": subject.name,
                "data": subject.model.run.manifest.data,
                "plots": dict(_run_plots(subject)),
                "samples": list(_samples(subject.model)),
                "job": yaml.safe_dump(subject.model.run.manifest.job, sort_keys=False),
            }
            for subject in subjects
        ],
    )
    storage.write_text(path, page)


def _accuracy(subjects: list[Subject]) -> list[dict[str, Any]]:
    names = [name for name in metrics.HEADLINES if any(name in s.result for s in subjects)]
    rows = []
    for subject in subjects:
        explicit, result = subject.model.explicit, subject.result
        for label, prefix in (
            (subject.name, ""),
            ("biases; popularity" if explicit else "popularity", "baseline_"),
        ):
            about = {"model": "↳ " * bool(prefix) + label, "scored on": result["split"]}
            rows.append(about | {name.upper(): result.get(prefix + name) for name in names})
    return rows


def _run_plots(subject: Subject) -> Iterator[tuple[str, str]]:
    manifest, result = subject.model.run.manifest, subject.result

    def curves(key: str) -> dict[str, tuple[list[int], list[float]]]:
        series: dict[str, tuple[list[int], list[float]]] = {}
        for record in subject.records:
            if key in record:
                x, y = series.setdefault(record["member"], ([], []))
                x.append(record["epoch"])
                y.append(record[key])
        return series

    for metric in list(manifest.validation)[:1]:
        last = max(record["epoch"] for record in subject.records)
        flat = {subject.baseline: ([1, last], [manifest.baseline[metric]] * 2)}
        yield "Validation", plots.lines(curves(f"valid_{metric}") | flat, "epoch", metric.upper())
    if losses := curves("loss"):
        yield "Training loss", plots.lines(losses, "epoch", "loss")
    for key, title, label in (
        ("by_user_activity", "Error by user activity", "the user's ratings, at least"),
        ("by_item_popularity", "Error by item popularity", "the item's ratings, at least"),
    ):
        if bands := result.get(key):
            x = [str(band["from"]) for band in bands]
            ours, plain = ([band[name] for band in bands] for name in ("rmse", "baseline_rmse"))
            series = {"model": (x, ours), subject.baseline: (x, plain)}
            yield title, plots.lines(series, label, "RMSE")
    if recalls := [name for name in result if name.startswith("recall@")]:
        cutoffs = list(map(metrics.cutoff, recalls))
        ours, plain = ([result[prefix + name] for name in recalls] for prefix in ("", "baseline_"))
        recall = {"model": (cutoffs, ours), "popularity": (cutoffs, plain)}
        yield "Recall against list length", plots.lines(recall, "M", "recall@M", from_zero=True)
    speeds = {
        name: (x, [each / 1e6 for each in y])
        for name, (x, y) in curves("ratings_per_second").items()
    }
    waited, total = (sum(r[key] for r in subject.records) for key in ("waiting_seconds", "seconds"))
    title = f"Throughput, with {waited / total:.1%} of the time spent waiting for data"
    yield title, plots.lines(speeds, "epoch", "million ratings a second", from_zero=True)


def _sweep_plots(sweep: Sweep) -> Iterator[tuple[str, str]]:
    about = sweep.describe()
    trials = [t for t in sweep.ranked() if t.score is not None and t.status != "diverged"]
    for key in about["space"] if trials else ():
        values, scores = [t.settings[key] for t in trials], [t.score or 0.0 for t in trials]
        yield key, plots.scatter(values, scores, key, about["metric"].upper())


def _samples(model: Recommender) -> Iterator[dict[str, Any]]:
    """A light, a middling and a heavy user: what they liked, and what they are offered."""
    titles, dataset = model.titles(), model.run.dataset
    counts = dataset.counts("users", Split.TRAIN)
    order = np.argsort(counts, kind="stable")[np.count_nonzero(counts == 0) :]
    users = np.unique(order[(np.linspace(0.2, 0.9, _SAMPLE_USERS) * len(order)).astype(int)])
    for row in dataset.feedback.ratings(model.events.take(users).only(Split.TRAIN)).chunks(1):
        (name,) = model.user_ids.names.take(row.ids).to_pylist()
        best = np.argsort(-row.vals, kind="stable")[:_SAMPLE_ITEMS]
        liked = model.item_ids.names.take(row.cols[best])
        offered = id_list(model.recommend([name], _SAMPLE_ITEMS)["item"], "item")
        shown = (
            [title or item for title, item in zip(titles(ids), ids.to_pylist(), strict=True)]
            for ids in (liked, offered)
        )
        yield {"user": name, "count": len(row.cols), "liked": next(shown), "offered": next(shown)}

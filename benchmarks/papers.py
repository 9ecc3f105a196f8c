"""Run the experiments in jobs/papers/ on public data, and print test figures for each trial.

    python -m benchmarks.papers FOLDER [EXPERIMENT...]

FOLDER keeps the datasets and the sweeps, so the same command resumes.
"""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd
from upath import UPath

import distrec
from benchmarks import commands
from distrec.cli.commands import app
from distrec.distributed.cluster import connected
from distrec.runs.sweep import Sweep
from distrec.settings.request import shipped_jobs

SPLITS = 5
RECALLS = [f"recall@{m}" for m in range(50, 301, 50)]


def datasets(experiment, public):
    """For each table of an experiment, the arguments of `prepare` for each of its splits."""
    ml, cite = public / "ml-1m", public / "citeulike-t"
    if experiment.startswith("deepae"):
        # The paper's kind of split, with the last tenth of these ratings as its test period.
        dates = {"since": "2000", "test_from": "2001-02-01T03:29:33", "until": "2003"}
        return {"time": [{"ratings": ml / "timed-half.dat.gz", "split": "netflix-full", **dates}]}
    if experiment.startswith("revae"):
        return {
            "ml-100k": [
                {"ratings": public / "ml-100k/train.tsv", "test": public / "ml-100k/test.tsv"}
            ],
            "ml-1m": [{"ratings": ml / "train.dat.gz", "test": ml / "test.dat.gz"}],
        }
    films = {"ratings": [ml / "train.dat.gz", ml / "test.dat.gz"], "items": ml / "plots.csv.gz"}
    articles = {
        "ratings": [cite / "train-p1.csv.gz", cite / "test-p1.csv.gz"],
        "items": cite / "items.csv.gz",
    }
    sources = {"films": films | {"threshold": 5, "min_user": 3}, "citeulike": articles}
    sizes, splits = ((1, 10), SPLITS) if experiment == "cidl-recall" else ((10,), 1)
    return {
        f"{name}-p{p}": [source | {"per_user": p, "split_seed": seed} for seed in range(splits)]
        for name, source in sources.items()
        for p in sizes
    }


def results(experiment, data, out):
    """Each trial's settings and test figures, and then the baseline's."""
    with redirect_stdout(sys.stderr):
        app(
            ["tune", str(data), "--job", f"papers/{experiment}", "--out", str(out)],
            standalone_mode=False,
        )
    sweep = Sweep(UPath(out))
    for trial in sweep.trials():
        label = ", ".join(f"{key}={value}" for key, value in trial.settings.items())
        if trial.status != "finished":
            yield {"trial": f"{label} ({trial.status})"}
            continue
        run = sweep.kept_run(trial.number).folder
        test, last = distrec.load(run).evaluate(), commands.epochs(run)[-1]
        names, curve = RECALLS, {}
        if "rmse" in test:
            names = ["rmse", "mae"]
            curve = {"validation": trial.score, "best epoch": trial.best_epoch}
            curve |= {"last validation": last["valid_rmse"], "last loss": last["loss"]}
        yield {"trial": label, **{name: test[name] for name in names}, **curve}
    yield {"trial": "baseline", **{name: test[f"baseline_{name}"] for name in names}}


def report(folder, experiment, name, splits):
    rows = []
    for seed, options in enumerate(splits):
        if not (data := folder / "data" / f"{name}-{seed}").exists():
            distrec.prepare(out=data, quiet=True, **options)
        rows += results(experiment, data, folder / experiment / data.name)
    trials = pd.DataFrame(rows).groupby("trial", sort=False)
    table = trials.mean()
    if len(splits) > 1:
        table["its standard error"] = trials[RECALLS[-1]].sem()
    print(f"\n{experiment} on {name}\n")
    commands.row("trial", *table.columns)
    for label, means in table.iterrows():
        commands.row(label, *means.astype(object).fillna(""))


if __name__ == "__main__":
    shipped = [name.removeprefix("papers/") for name in shipped_jobs() if "papers/" in name]
    with connected():
        for chosen in sys.argv[2:] or shipped:
            experiment, _, only = chosen.partition(":")  # as in revae-width:ml-1m
            for name, splits in datasets(experiment, commands.public_data()).items():
                if only in ("", name):
                    report(Path(sys.argv[1]).absolute(), experiment, name, splits)

"""The commands that make datasets, runs and sweeps."""

from typing import Annotated, Literal

import typer
from typer import Argument, Option

import distrec
from distrec.cli.options import Given, with_options
from distrec.settings.compute import Compute
from distrec.settings.data import Preparing

app = typer.Typer()
Ratings = Annotated[list[str], Argument(help="Files, folders, globs or URLs of ratings.")]
Data = Annotated[list[str], Argument(help="A dataset, or ratings to prepare first.")]
OutFolder = Annotated[str, Option("--out", help="The folder to write, as a path or URL.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting, such as train.lr=0.001."),
]
Epochs = Annotated[int | None, Option(help="Short for --set train.epochs=N.")]
Seed = Annotated[int | None, Option(help="Short for --set train.seed=N.")]
preparing_options = with_options("preparing", Preparing)
compute_options = with_options("compute", Compute)


@app.command()
@preparing_options
@with_options("compute", Compute, ["workers"])
def prepare(ratings: Ratings, out: OutFolder, *, preparing: Given, compute: Given) -> None:
    """Turn ratings into a dataset."""
    from distrec.progress import Progress
    from distrec.workflows import prepare

    options, where = Preparing.parse(preparing, "--"), Compute.parse(compute, "--")
    prepare.prepare(ratings, out, options, where, Progress())


@app.command()
@preparing_options
@compute_options
def train(
    data: Data,
    out: OutFolder,
    model: Annotated[str | None, Option(help="The name of a model, or of a plugin's.")] = None,
    job: Annotated[str | None, Option(help="A YAML file of settings, or a shipped job.")] = None,
    assignments: Assignments = None,
    epochs: Epochs = None,
    seed: Seed = None,
    refit: Annotated[bool, Option("--refit", help="Learn from test too, to ship.")] = False,
    init: Annotated[str | None, Option(help="Go on from this run, on newer ratings.")] = None,
    overlap: Annotated[
        Literal["add", "same"] | None,
        Option(help="Whether events without times add to those of --init's run, or repeat them."),
    ] = None,
    *,
    preparing: Given,
    compute: Given,
) -> None:
    """Train a model. The same command resumes one that was interrupted."""
    from distrec.progress import Progress
    from distrec.settings.request import make_request, parse_assignments, with_shortcuts

    settings = with_shortcuts(parse_assignments(assignments or []), epochs, seed, refit)
    request, where = make_request(job, model, settings), Compute.parse(compute, "--")
    from distrec.cli import printing
    from distrec.workflows import train

    printing.trained(
        train.train(data, out, request, preparing, where, Progress(), init, overlap).manifest, out
    )


@app.command()
@preparing_options
@compute_options
def tune(
    data: Data,
    job: Annotated[str, Option("--job", help="A sweep's YAML file, or a shipped sweep.")],
    out: OutFolder,
    trials: Annotated[int | None, Option(help="Short for --set search.trials=N.")] = None,
    assignments: Assignments = None,
    epochs: Epochs = None,
    seed: Seed = None,
    *,
    preparing: Given,
    compute: Given,
) -> None:
    """Search for better settings, on Ray Tune. --workers is for each trial."""
    from distrec.cli import printing
    from distrec.progress import Progress
    from distrec.settings.request import parse_assignments, with_shortcuts
    from distrec.settings.trees import merge
    from distrec.workflows import tune

    settings = with_shortcuts(parse_assignments(assignments or []), epochs, seed)
    settings = merge(settings, {} if trials is None else {"search": {"trials": trials}})
    sweep = tune.tune(data, out, job, settings, preparing, Compute.parse(compute, "--"), Progress())
    printing.table(sweep.rows())
    print(f"The winner is {sweep.best.folder}, and its settings are in {sweep.best_job}.")


@app.command()
def blend(runs: Annotated[list[str], Argument(help="Runs on one split.")], out: OutFolder) -> None:
    """Combine runs, with weights fitted on validation."""
    from distrec.cli import printing

    printing.trained(distrec.blend(runs, out).run.manifest, out)

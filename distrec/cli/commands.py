"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import distrec
from distrec.cli.options import with_options
from distrec.errors import DistrecError
from distrec.settings.compute import Compute
from distrec.settings.data import Preparing, Reading

app = typer.Typer(
    help="Train autoencoder recommenders, alone or on a Ray cluster.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Given = dict[str, Any]
Ratings = Annotated[list[str], Argument(help="Files, folders, globs or URLs of ratings.")]
Data = Annotated[list[str], Argument(help="A dataset, or ratings to prepare first.")]
RunFolder = Annotated[str, Argument(help="A run's folder.")]
OutFolder = Annotated[str, Option("--out", help="The folder to write, as a path or URL.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting, such as train.lr=0.001."),
]
Epochs = Annotated[int | None, Option(help="Short for --set train.epochs=N.")]
Seed = Annotated[int | None, Option(help="Short for --set train.seed=N.")]
History = Annotated[str | None, Option(help="Ratings that training did not have, of any users.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Count = Annotated[int, Option("-n", help="The length of each list.")]
preparing_options = with_options("preparing", Preparing)
reading_options = with_options("reading", Reading)
compute_options = with_options("compute", Compute)
worker_options = with_options("compute", Compute, ["workers", "cpus_per_worker"])


@app.callback(invoke_without_command=True)
def _before(
    version: Annotated[bool, Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        print("distrec", distrec.__version__)
        raise typer.Exit


@app.command()
@preparing_options
def prepare(ratings: Ratings, out: OutFolder, *, preparing: Given) -> None:
    """Turn ratings into a dataset."""
    from distrec.progress import Progress
    from distrec.workflows import prepare

    prepare.prepare(ratings, out, Preparing.parse(preparing, "--"), Progress())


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
        train.train(data, out, request, preparing, where, Progress(), init).manifest, out
    )


@app.command()
@reading_options
def evaluate(
    run: RunFolder,
    ratings: Annotated[str | None, Argument(help="Ratings to score, instead of test.")] = None,
    as_json: AsJson = False,
    *,
    reading: Given,
) -> None:
    """Show a run's accuracy beside its baseline's."""
    from distrec.cli import printing

    result = distrec.load(run).evaluate(
        ratings, **Reading.parse(reading, "--").model_dump(exclude_unset=True)
    )
    (printing.as_json if as_json else printing.evaluation)(result)


@app.command()
@reading_options
@worker_options
def predict(
    run: RunFolder,
    pairs: Annotated[str, Argument(help="A user and an item in each row.")],
    out: Annotated[str, Option("--out", help="A .csv or .parquet file to write.")],
    history: History = None,
    *,
    reading: Given,
    compute: Given,
) -> None:
    """Predict a rating for each pair."""
    from distrec.workflows import score

    model = distrec.load(run)
    how = model.reader(Reading.parse(reading, "--"))
    file = score.output_file(out, model.run, pairs, history)
    rows = score.write_predictions(model, pairs, history, how, file, Compute.parse(compute, "--"))
    model.progress.note(f"Wrote {rows:,} predictions to {out}.")


@app.command()
@reading_options
@worker_options
def recommend(
    run: RunFolder,
    user: Annotated[list[str] | None, Option(help="A user's id. May be repeated.")] = None,
    history: History = None,
    everyone: Annotated[bool, Option("--all", help="Every user of the run.")] = False,
    n: Count = 10,
    out: Annotated[str | None, Option(help="A .csv or .parquet file to write.")] = None,
    only: Annotated[str | None, Option(help="A file of the only item ids to offer.")] = None,
    never: Annotated[str | None, Option(help="A file of item ids never to offer.")] = None,
    never_pairs: Annotated[str | None, Option(help="A file of user-item pairs to skip.")] = None,
    keep_seen: Annotated[bool, Option("--keep-seen", help="Offer items users have.")] = False,
    items: Annotated[str | None, Option(help="Rank this file's items, new ones by text.")] = None,
    *,
    reading: Given,
    compute: Given,
) -> None:
    """List the best items for some users, or for all."""
    if everyone == bool(user or history):
        raise DistrecError("Say whom to recommend for: --user ID, --history RATINGS or --all.")
    from distrec.cli import printing
    from distrec.serving.lists import SCHEMA, Filters
    from distrec.serving.output import write_table
    from distrec.workflows import score

    model = distrec.load(run)
    how = model.reader(Reading.parse(reading, "--"))
    filters = Filters.read(how, n, keep_seen, only, never, never_pairs, items)
    where = Compute.parse(compute, "--")
    tables = score.recommendations(model, user or None, history, filters, how, where)
    if out is None:
        printing.lists(tables, "item", model.titles(filters.items))
    else:
        file = score.output_file(out, model.run, history, only, never, never_pairs, items)
        model.progress.note(f"Wrote {write_table(file, SCHEMA, tables):,} rows to {out}.")


@app.command()
def similar(
    run: RunFolder, item: Annotated[list[str], Option(help="An item's id.")], n: Count = 10
) -> None:
    """List the items that are most like an item."""
    from distrec.cli import printing
    from distrec.data.reading.ids import id_list
    from distrec.serving.lists import similar_items

    model = distrec.load(run)
    printing.lists([similar_items(model, id_list(item, "item"), n)], "similar", model.titles())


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
    from distrec.workflows import tune

    settings = with_shortcuts(parse_assignments(assignments or []), epochs, seed)
    settings |= {} if trials is None else {"search.trials": trials}
    sweep = tune.tune(data, out, job, settings, preparing, Compute.parse(compute, "--"), Progress())
    printing.table(sweep.rows())
    print(f"The winner is {sweep.best.folder}, and its settings are in {sweep.best_job}.")


@app.command()
def blend(runs: Annotated[list[str], Argument(help="Runs on one split.")], out: OutFolder) -> None:
    """Combine runs, with weights fitted on validation."""
    from distrec.cli import printing

    printing.trained(distrec.blend(runs, out).run.manifest, out)


@app.command()
def export(
    run: RunFolder,
    out: Annotated[str, Option("--out", help="The .onnx file. Ids and vectors go beside it.")],
) -> None:
    """Write a run as ONNX, with its user and item vectors as Parquet."""
    print(*distrec.load(run).export(out), sep="\n")


@app.command()
def report(
    folders: Annotated[list[str], Argument(help="Runs or sweeps.")],
    out: Annotated[str, Option("--out", help="The .html file to write.")],
) -> None:
    """Write one self-contained HTML page about runs or sweeps."""
    from distrec.progress import Progress
    from distrec.report.page import write_report

    write_report(folders, out)
    Progress().note(f"Wrote {out}.")


@app.command()
def info(
    folder: Annotated[str, Argument(help="A dataset, a run or a sweep.")], as_json: AsJson = False
) -> None:
    """Show what a dataset, a run or a sweep holds."""
    from distrec.cli import printing

    (printing.as_json if as_json else printing.description)(distrec.info(folder))

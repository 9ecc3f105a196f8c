"""The commands that use a run."""

import csv
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import distrec
from distrec.cli.options import Given, with_options
from distrec.errors import DistrecError
from distrec.settings.compute import Compute
from distrec.settings.data import Reading

if TYPE_CHECKING:
    from distrec.serving.lookup import Lookup

app = typer.Typer()
RunFolder = Annotated[str, Argument(help="A run's folder, or a live one.")]
History = Annotated[str | None, Option(help="Ratings that training did not have, of any users.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Count = Annotated[int, Option("-n", help="The length of each list.")]
Only = Annotated[str | None, Option(help="A file of the only item ids to offer.")]
Never = Annotated[str | None, Option(help="A file of item ids never to offer.")]
Where = Annotated[
    list[str] | None,
    Option(help="A test of an item column, such as 'category=toys' or 'stock>0'. May be repeated."),
]
Catalogue = Annotated[str | None, Option(help="An item file with fresh columns to filter on.")]
reading_options = with_options("reading", Reading)
worker_options = with_options("compute", Compute, ["workers", "cpus_per_worker"])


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
    from distrec.runs.outputs import output_file
    from distrec.serving.output import write_table
    from distrec.serving.predictions import SCHEMA
    from distrec.serving.recommender import Recommender
    from distrec.workflows import score

    model = _opened(run, workers := Compute.parse(compute, "--"))
    how, file = model.reader(Reading.parse(reading, "--")), output_file(out, run, pairs, history)
    if isinstance(model, Recommender):
        rows = write_table(file, SCHEMA, model.predictions(pairs, history, how))
    else:
        rows = score.predict(model, pairs, history, how, file, workers)
    model.progress.note(f"Wrote {rows:,} predictions to {out}.")


@app.command()
@reading_options
@worker_options
def recommend(
    run: RunFolder,
    user: Annotated[list[str] | None, Option(help="A user's id. May be repeated.")] = None,
    history: History = None,
    basket: Annotated[
        str | None, Option(metavar="ID,ID", help="A visitor's items, or --user's, oldest first.")
    ] = None,
    everyone: Annotated[bool, Option("--all", help="Every user of the run.")] = False,
    n: Count = 10,
    out: Annotated[str | None, Option(help="A .csv or .parquet file to write.")] = None,
    only: Only = None,
    never: Never = None,
    never_pairs: Annotated[str | None, Option(help="A file of user-item pairs to skip.")] = None,
    keep_seen: Annotated[bool, Option("--keep-seen", help="Offer items users have.")] = False,
    items: Annotated[str | None, Option(help="Rank this file's items, new ones by text.")] = None,
    where: Where = None,
    catalogue: Catalogue = None,
    reasons: Annotated[bool, Option("--reasons", help="Say which items led to each.")] = False,
    *,
    reading: Given,
    compute: Given,
) -> None:
    """List the best items for some users, or for all."""
    if everyone == bool(user or history or basket) or (history and basket):
        raise DistrecError(
            "Say whom to recommend for: --user ID, --history RATINGS, --basket ID,ID or --all."
        )
    workers = Compute.parse(compute, "--")
    import pyarrow as pa

    from distrec.cli import printing
    from distrec.runs.outputs import output_file
    from distrec.serving.lists import Filters
    from distrec.serving.output import write_table
    from distrec.serving.recommender import Recommender
    from distrec.workflows import score

    model = _opened(run, workers, here=bool(user or basket))
    files = (history, only, never, never_pairs, items, catalogue)
    how = model.reader(Reading.parse(reading, "--"))
    filters = Filters.read(
        how, n, keep_seen, only, never, never_pairs, items, where, catalogue, reasons
    )
    # An array, unlike a list of text, cannot be taken for the names of files.
    given = pa.array(next(csv.reader([" ".join(basket.splitlines())]))) if basket else history
    file = None if out is None else output_file(out, run, *files)
    if isinstance(model, Recommender):
        found: Any = model.recommendations(user or None, given, filters, how)
        found = write_table(file, filters.schema, found) if file else found
    else:
        found = score.recommend(model, history, filters, how, file, workers)
    if file:
        model.progress.note(f"Wrote {found:,} rows to {out}.")
    else:
        printing.lists(found, "item", model.titles(filters.items))


def _opened(run: str, compute: Compute, here: bool = False) -> "Lookup":
    """The model, or all but its weights if Ray's workers are to hold those."""
    from distrec.progress import Progress
    from distrec.runs.live import open_run
    from distrec.serving.lookup import Lookup

    compute.check_workers()
    return distrec.load(run) if here or not compute.workers else Lookup(open_run(run), Progress())


@app.command()
def similar(
    run: RunFolder,
    item: Annotated[list[str], Option(help="An item's id.")],
    n: Count = 10,
    only: Only = None,
    never: Never = None,
    where: Where = None,
    catalogue: Catalogue = None,
) -> None:
    """List the items that are most like an item."""
    import pyarrow as pa

    from distrec.cli import printing

    model = distrec.load(run)
    found = model.similar(item, n, only=only, never=never, where=where, catalogue=catalogue)
    printing.lists([pa.table(found)], "similar", model.titles())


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

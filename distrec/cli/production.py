"""The commands that put a run into production, and keep it there."""

from typing import Annotated

import typer
from typer import Argument, Option

from distrec.cli.options import Given
from distrec.cli.using import AsJson, Catalogue, RunFolder, reading_options
from distrec.errors import DistrecError
from distrec.settings.data import Reading

app = typer.Typer()


@app.command()
@reading_options
def compare(
    old: RunFolder,
    new: RunFolder,
    ratings: Annotated[str, Argument(help="Events that came after both were trained.")],
    as_json: AsJson = False,
    *,
    reading: Given,
) -> None:
    """Score two runs alike. Exit status 3: NEW is worse. 4: there is too little to score."""
    from distrec.cli import printing
    from distrec.evaluation.verdicts import STATUSES, in_words
    from distrec.progress import Progress
    from distrec.runs.live import open_run
    from distrec.workflows import promote

    how = Reading.parse(reading, "--")
    result = promote.compare(open_run(old), open_run(new), ratings, how, Progress())
    if as_json:
        printing.as_json(result)
    else:
        printing.comparison(result)
        print(in_words(result))
    raise typer.Exit(STATUSES[result["verdict"]])


@app.command()
@reading_options
def promote(
    to: Annotated[str, Option("--to", metavar="LIVE", help="The live folder, as a path or URL.")],
    run: Annotated[str | None, Argument(help="The run to make live.")] = None,
    check: Annotated[
        str | None, Option(metavar="RATINGS", help="First compare with the live run on these.")
    ] = None,
    undo: Annotated[bool, Option("--undo", help="Go back to the run before.")] = False,
    keep: Annotated[
        int | None, Option(help="The earlier runs to keep for --undo. [default: 10]")
    ] = None,
    *,
    reading: Given,
) -> None:
    """Make a copy of a run live. With --check, the exit statuses are those of compare."""
    from distrec.cli import printing
    from distrec.evaluation.verdicts import STATUSES, Rejected
    from distrec.progress import Progress
    from distrec.workflows import promote

    if undo == bool(run) or (undo and (check, keep, reading) != (None, None, {})):
        raise DistrecError("Give either a run to promote, or --undo with only --to.")
    progress, how = Progress(), Reading.parse(reading, "--")
    if not run:
        promote.undo(to, progress)
        return
    try:
        if result := promote.promote(run, to, check, how, progress, keep):
            printing.comparison(result)
    except Rejected as rejection:
        printing.comparison(rejection.comparison)
        progress.note(str(rejection))
        raise typer.Exit(STATUSES[rejection.comparison["verdict"]]) from None


@app.command()
def serve(
    run: RunFolder,
    host: Annotated[str, Option(help="Any but loopback needs DISTREC_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    catalogue: Catalogue = None,
) -> None:
    """Answer requests over HTTP, from a run or from whatever is live."""
    from distrec.progress import Progress
    from distrec.serving.http.server import serve

    serve(run, host, port, catalogue, Progress())

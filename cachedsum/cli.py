"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import json
import signal
import sys
from typing import Annotated

import typer

import cachedsum
from cachedsum.errors import InputError, explain

app = typer.Typer(
    help="Find out whether a cached summary of a patient's history is worth having. Try `cachedsum run demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they can print local variables, which hold patient data
)
importers = typer.Typer(help="Write a MEDS root from another format.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(importers, name="import")

SweepArgument = Annotated[str, typer.Argument(metavar="SWEEP", help="A sweep file, or demo, paper or physionet2012.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run folder: a path or a URI.")]
Out = Annotated[str | None, typer.Option(metavar="RUN", help="The run folder.  [default: runs/<name>]")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Replace a key; VALUE is YAML.")]
Address = Annotated[
    str | None, typer.Option(help="A Ray cluster to join, such as `auto`.  [default: RAY_ADDRESS, else this machine]")
]


@app.command()
def run(sweep: SweepArgument, out: Out = None, overrides: Set = None, address: Address = None) -> None:
    """Prepare, encode, train and report. Run again, it does only what is missing."""
    from cachedsum import display
    from cachedsum.inspection import analysis_package

    result = cachedsum.run(sweep, out, overrides or (), address=address)
    analysis = analysis_package()
    display.show_results(analysis.load(result.folder), analysis, result.folder, result.report)
    display.show_failures(result.status)
    raise typer.Exit(0 if result.status.complete else 1)


@app.command()
def plan(
    sweep: SweepArgument,
    out: Out = None,
    overrides: Set = None,
    address: Address = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Check a sweep and its data; show the cohort, the trials, what is cached and the estimated time."""
    from cachedsum import display

    planned = cachedsum.plan(sweep, out, overrides or (), address=address)
    if as_json:
        print(json.dumps(planned, indent=1))
    else:
        display.show_plan(planned)


@app.command()
def encode(sweep: SweepArgument, out: Out = None, overrides: Set = None, address: Address = None) -> None:
    """Only fill the cache with a sweep's summaries."""
    from cachedsum import display

    records = cachedsum.encode(sweep, out, overrides or (), address=address)
    rows = [[name, own["distinct_texts"], own["encoded"], own["bytes"]] for name, own in records.items()]
    display.table(["Summarizer", "Texts", "Encoded now", "Bytes in the cache"], rows)


@app.command()
def status(run: RunArgument) -> None:
    """Show a run's progress and failures."""
    from cachedsum import display

    display.show_status(cachedsum.status(run))


@app.command()
def report(
    run: RunArgument,
    out: Annotated[str | None, typer.Option(metavar="FOLDER", help="Where to write.  [default: RUN/report]")] = None,
    margin: Annotated[
        float | None, typer.Option(help="The AUROC difference that counts as equivalent.  [default: 0.01]")
    ] = None,
) -> None:
    """Write a run's report: significance tests, figures and tables."""
    print(cachedsum.report(run, out, margin))


@app.command()
def cache(
    folder: Annotated[str | None, typer.Argument(help="A sweep's `cache`.  [default: your cache folder]")] = None,
    delete: Annotated[list[str] | None, typer.Option(metavar="ID", help="An entry to delete, or `all`.")] = None,
) -> None:
    """List what is cached, and delete it on request."""
    from cachedsum import display

    entries, doomed = cachedsum.list_cache(folder), set(delete or ())
    if unknown := doomed - {"all", *(entry.id for entry in entries)}:
        raise InputError(f"The cache has no entry {min(unknown)}. Run without --delete to list the ids.")
    for entry in entries:
        if doomed & {"all", entry.id}:
            entry.delete()
    display.show_cache(cachedsum.list_cache(folder) if doomed else entries)


@importers.command()
def physionet2012(
    source: Annotated[str, typer.Argument(metavar="SRC", help="Holds set-a, set-b or set-c and their outcomes.")],
    destination: Annotated[str, typer.Argument(metavar="DEST", help="The MEDS root to write.")],
    download: Annotated[bool, typer.Option("--download", help="First fetch what SRC lacks from PhysioNet.")] = False,
    url: Annotated[str | None, typer.Option(help="A mirror to download from.")] = None,
) -> None:
    """The PhysioNet/Computing in Cardiology Challenge 2012: ICU stays, labelled with death in hospital."""
    summary = cachedsum.import_physionet2012(source, destination, download, url)
    print(
        f"Wrote {summary.stays:,} stays ({summary.deaths:,} deaths, {summary.events:,} events) "
        f"from sets {', '.join(summary.sets)} to {destination}."
    )
    if summary.unnamed_rows:
        print(f"Left out {summary.unnamed_rows:,} rows that name no parameter.")


def main() -> None:
    # `ray job stop` and schedulers send SIGTERM, which should end a run as tidily as Ctrl-C does.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        app(prog_name="cachedsum")
    except SystemExit as ending:
        if ending.code != 128 + signal.SIGINT:
            raise
        sys.exit("Interrupted. Finished work is kept; run the same command to go on.")
    except Exception as error:
        if not (message := explain(error)) and not isinstance(error, OSError):
            raise
        print(f"Error: {message or error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)

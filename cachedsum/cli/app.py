"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import io
import json
import os
import shlex
import signal
import sys
import traceback
from typing import Annotated, Any, Literal

import typer

import cachedsum
from cachedsum.base.choices import MIN_SUBJECTS, SMALL_ENCODER, DateOrder, LabelKindName, LeadingZeros, TimeUnit
from cachedsum.base.errors import InputError, explain, without_patient_data

app = typer.Typer(
    help="Find out whether a cached summary of a patient's history is worth having. Try `cachedsum run demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they can print local variables, which hold patient data
)
importers = typer.Typer(help="Write a MEDS root from another format.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(importers, name="import")

SweepArgument = Annotated[str, typer.Argument(metavar="SWEEP", help="A sweep file, or a packaged sweep such as demo.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run folder: a path or a URI.")]
Out = Annotated[str | None, typer.Option(metavar="RUN", help="The run folder.  [default: runs/<name>]")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Replace a key; VALUE is YAML.")]
Address = Annotated[
    str | None,
    typer.Option(help="A Ray cluster to join, such as `auto`, or `slurm`.  [default: RAY_ADDRESS, else this machine]"),
]
Bundle = Annotated[str, typer.Argument(metavar="BUNDLE", help="A folder that `export` wrote.")]
Data = Annotated[str, typer.Option(metavar="MEDS", help="A MEDS root.")]
Rows = Annotated[
    str, typer.Option(metavar="PATH", help="Rows of subject_id and prediction_time; outcomes are optional.")
]
OutFile = Annotated[str, typer.Option(metavar="FILE", help="The Parquet file to write.")]
Split = Annotated[str | None, typer.Option(help="Only the rows of train, tuning or held_out.")]
SplitsTable = Annotated[str | None, typer.Option(metavar="TABLE", help="For --split.  [default: the data's own]")]
Descriptions = Annotated[list[str] | None, typer.Option(metavar="PATH", help="For codes that the bundle lacks.")]
Codes = Annotated[str | None, typer.Option(metavar="TABLE", help="Renames the codes; `match` proposes one.")]
SummarizerClass = Annotated[
    str | None, typer.Option("--class", metavar="MODULE:CLASS", help="Lets the bundle run this summarizer class.")
]


def _column(text: str) -> Any:
    return typer.Option(metavar="COLUMN", help=text)


@app.command()
def init(
    data: Annotated[str, typer.Argument(metavar="MEDS", help="A MEDS root.")],
    labels: Annotated[
        list[str], typer.Option(metavar="PATH", help="A task: labels, an ACES file or builtin:NAME. Repeatable.")
    ],
    out: Annotated[str, typer.Option(metavar="FILE", help="The sweep file to write.")] = "sweep.yaml",
    address: Address = None,
) -> None:
    """Write a commented sweep that fits this data and hardware."""
    print(f"Wrote {cachedsum.init(data, labels, out, address=address)}. Next: cachedsum plan {shlex.quote(out)}")


@app.command()
def run(sweep: SweepArgument, out: Out = None, overrides: Set = None, address: Address = None) -> None:
    """Prepare, encode, train and report. Run again, it does only what is missing."""
    from cachedsum.cli import display

    result = cachedsum.run(sweep, out, overrides or (), address=address)
    display.show_results(result.folder, result.report)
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
    from cachedsum.cli import display

    planned = cachedsum.plan(sweep, out, overrides or (), address=address)
    if as_json:
        print(json.dumps(planned, indent=1))
    else:
        display.show_plan(planned)


@app.command()
def encode(sweep: SweepArgument, out: Out = None, overrides: Set = None, address: Address = None) -> None:
    """Only fill the cache with a sweep's summaries."""
    from cachedsum.cli import display

    records = cachedsum.encode(sweep, out, overrides or (), address=address)
    rows = [[name, counts["distinct_texts"], counts["encoded"], counts["bytes"]] for name, counts in records.items()]
    display.table(["Summarizer", "Texts or summaries", "Made now", "Bytes in the cache"], rows)


@app.command()
def status(run: RunArgument) -> None:
    """Show a run's progress and failures."""
    from cachedsum.cli import display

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
    from cachedsum.cli import display
    from cachedsum.commands.cache import delete_entries

    display.show_cache(delete_entries(folder, delete) if delete else cachedsum.list_cache(folder))


@app.command()
def export(
    run: RunArgument,
    destination: Annotated[str, typer.Argument(metavar="DEST", help="The bundle to write: a new folder.")],
    trial: Annotated[str | None, typer.Option(metavar="ID", help="[default: the model that the report chose]")] = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="Needed if the run has several.")] = None,
    min_subjects: Annotated[
        int, typer.Option(min=1, help="No rarer code or text may be in the bundle.")
    ] = MIN_SUBJECTS,
) -> None:
    """Write a trial as a self-contained predictor."""
    print(f"Wrote {cachedsum.export(run, destination, trial, task=task, min_subjects=min_subjects)}.")


@app.command()
def predict(
    bundle: Bundle,
    data: Data,
    labels: Rows,
    out: OutFile,
    split: Split = None,
    splits: SplitsTable = None,
    descriptions: Descriptions = None,
    codes: Codes = None,
    summarizer_class: SummarizerClass = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add each prediction's main reasons.")] = False,
) -> None:
    """Predict every label row with an exported model."""
    count = cachedsum.predict(
        bundle,
        data,
        labels,
        out,
        split=split,
        splits=splits,
        descriptions=descriptions or (),
        codes=codes,
        summarizer_class=summarizer_class,
        explain=explain,
    )
    print(f"Wrote {count:,} predictions to {out}.")


@app.command()
def evaluate(
    bundle: Bundle,
    data: Data,
    labels: Annotated[str, typer.Option(metavar="PATH", help="Label rows with their outcomes.")],
    out: Annotated[str, typer.Option(metavar="FOLDER", help="For index.html and performance.csv.")],
    recalibrated: Annotated[
        str | None, typer.Option(metavar="DEST", help="Also write a bundle that is recalibrated to this data.")
    ] = None,
    attributes: Annotated[str | None, typer.Option(metavar="TABLE", help="[default: the data's own]")] = None,
    scores: Annotated[list[str] | None, _column("Of the attributes: a score to compare with. Repeatable.")] = None,
    subgroups: Annotated[list[str] | None, _column("Of the attributes: groups to report on. Repeatable.")] = None,
    split_by: Annotated[str | None, _column("Of the attributes: which subjects belong together.")] = None,
    split: Split = None,
    splits: SplitsTable = None,
    descriptions: Descriptions = None,
    codes: Codes = None,
    summarizer_class: SummarizerClass = None,
) -> None:
    """Say how good an exported model is on other data, and what has shifted."""
    options: dict[str, Any] = {"recalibrated": recalibrated, "attributes": attributes, "split_by": split_by}
    options |= {"scores": scores or (), "subgroups": subgroups or (), "split": split, "splits": splits}
    options |= {"descriptions": descriptions or (), "codes": codes, "summarizer_class": summarizer_class}
    print(cachedsum.evaluate(bundle, data, labels, out, **options))


@app.command()
def match(
    bundle: Bundle,
    data: Data,
    out: Annotated[str, typer.Option(metavar="FILE", help="The CSV file to write.")],
    descriptions: Annotated[list[str] | None, typer.Option(metavar="PATH", help="Of the data's codes.")] = None,
    refine: Annotated[list[str] | None, typer.Option(metavar="CODE", help="Its text joins it. Repeatable.")] = None,
    model: Annotated[str, typer.Option(metavar="NAME", help="The language model, or its folder.")] = SMALL_ENCODER,
    summarizer_class: SummarizerClass = None,
) -> None:
    """Propose which of a model's codes each of this data's codes stands for."""
    options: dict[str, Any] = {"descriptions": descriptions or (), "refine": refine or (), "model": model}
    cachedsum.match(bundle, data, out, summarizer_class=summarizer_class, **options)
    print(f"Wrote {out}. Review it, then pass it to `predict` or `evaluate` as --codes.")


@app.command()
def summarize(
    bundle: Bundle,
    data: Data,
    labels: Rows,
    out: OutFile,
    split: Split = None,
    splits: SplitsTable = None,
    descriptions: Descriptions = None,
    codes: Codes = None,
    summarizer_class: SummarizerClass = None,
) -> None:
    """The offline step alone: write each label row's summary, for the bundle's predictor.py."""
    count = cachedsum.summarize(
        bundle,
        data,
        labels,
        out,
        split=split,
        splits=splits,
        descriptions=descriptions or (),
        codes=codes,
        summarizer_class=summarizer_class,
    )
    print(f"Wrote {count:,} summaries to {out}.")


@importers.command()
def csv(
    events: Annotated[list[str], typer.Argument(metavar="EVENTS...", help="Tables, folders or a YAML file.")],
    destination: Annotated[str, typer.Argument(metavar="DEST", help="The MEDS root to write.")],
    labels: Annotated[list[str] | None, typer.Option(metavar="TABLE", help="A task's labels. Repeatable.")] = None,
    descriptions: Annotated[str | None, typer.Option(metavar="TABLE", help="Has code and description.")] = None,
    subject: Annotated[str, _column("The subject's id: a number or text.")] = "subject_id",
    time: Annotated[str, _column("The event's time; empty for a static fact.")] = "time",
    code: Annotated[str, _column("What happened or was measured.")] = "code",
    value: Annotated[str | None, _column("A number or text.  [default: numeric_value or value, if there]")] = None,
    text: Annotated[str | None, _column("Text beside the value.  [default: text_value, if there]")] = None,
    wide: Annotated[bool, typer.Option("--wide", help="Each column but the id and the time is a code.")] = False,
    skip_without_code: Annotated[bool, typer.Option("--skip-without-code", help="Count such rows, and go on.")] = False,
    label_subject: Annotated[str | None, _column("The id in the label tables.  [default: as --subject]")] = None,
    label_time: Annotated[str, _column("When the prediction is made.")] = "prediction_time",
    label: Annotated[str | None, _column("The outcome.  [default: label, or MEDS's value columns]")] = None,
    kind: Annotated[LabelKindName | None, typer.Option(help="[default: as the outcomes look]")] = None,
    prediction_time: Annotated[str | None, typer.Option(metavar="24h", help="For all labels, after the start.")] = None,
    time_of_day: Annotated[str | None, typer.Option(metavar="23:59", help="For labels that have dates alone.")] = None,
    date_order: Annotated[DateOrder | None, typer.Option(help="For 01/02/2024, if no date shows it.")] = None,
    century: Annotated[int | None, typer.Option(metavar="2000", help="The first year that two digits can be.")] = None,
    decimal: Annotated[Literal["point", "comma"] | None, typer.Option(help="For 1,234, if no number shows it.")] = None,
    time_unit: Annotated[TimeUnit | None, typer.Option(help="For times that are numbers.")] = None,
    leading_zeros: Annotated[LeadingZeros | None, typer.Option(help="For ids such as 007 beside 7.")] = None,
    encoding: Annotated[str | None, typer.Option(metavar="cp1251", help="[default: UTF-8, UTF-16 or cp1252]")] = None,
) -> None:
    """Tables of events and of labels: delimited text, which may be compressed, Excel workbooks or Parquet."""
    options = {"subject": subject, "time": time, "code": code, "value": value, "text": text, "wide": wide, "kind": kind}
    options |= {"skip_without_code": skip_without_code, "label_subject": label_subject, "label_time": label_time}
    options |= {"label": label, "prediction_time": prediction_time, "time_of_day": time_of_day, "encoding": encoding}
    options |= {"date_order": date_order, "time_unit": time_unit, "leading_zeros": leading_zeros}
    mark = {"point": ".", "comma": ",", None: None}[decimal]
    summary = cachedsum.import_csv(
        events, destination, labels or (), descriptions=descriptions, century=century, decimal=mark, **options
    )
    print(f"Wrote {summary.events:,} events ({summary.subjects:,} subjects, {summary.codes:,} codes) to {destination}.")
    for line in [*(f"labels/{task}: {about}." for task, about in summary.tasks.items()), *summary.notes]:
        print(line)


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


@importers.command()
def physionet2019(
    source: Annotated[str, typer.Argument(metavar="SRC", help="Holds training_setA or training_setB, or both.")],
    destination: Annotated[str, typer.Argument(metavar="DEST", help="The MEDS root to write.")],
) -> None:
    """The PhysioNet/Computing in Cardiology Challenge 2019: ICU stays, with a sepsis label for every hour."""
    summary = cachedsum.import_physionet2019(source, destination)
    print(
        f"Wrote {summary.stays:,} stays ({summary.septic_stays:,} septic, {summary.hours:,} hours, "
        f"{summary.events:,} events) from hospital {' and '.join(summary.hospitals)} to {destination}."
    )


def _undo_thread_limit_of_job() -> None:
    """`ray job submit` hands a worker's limit of one thread down to the driver. It is read when numpy is imported."""
    job = os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR")
    if job and "OMP_NUM_THREADS" not in job and os.environ.get("OMP_NUM_THREADS") == "1":
        del os.environ["OMP_NUM_THREADS"]


def main() -> None:
    # `ray job stop` and schedulers send SIGTERM, which should end a run as tidily as Ctrl-C does.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    _undo_thread_limit_of_job()
    if isinstance(sys.stdout, io.TextIOWrapper):  # codes and names can hold any character, and a terminal may not
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="cachedsum")
    except SystemExit as ending:
        if ending.code != 128 + signal.SIGINT:
            raise
        sys.exit("Interrupted. Finished work is kept; run the same command to go on.")
    except Exception as error:
        if not (message := explain(error)) and not isinstance(error, OSError):
            traceback.print_tb(error.__traceback__)
            message = without_patient_data(error)
        print(f"Error: {message or error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)

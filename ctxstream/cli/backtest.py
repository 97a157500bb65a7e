"""`ctxstream backtest`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from ctxstream.cli.file_input import File, open_progress_bar, open_source, show_notes
from ctxstream.cli.options import with_settings
from ctxstream.cli.output_files import create_line_writer, validate_outputs
from ctxstream.errors import CtxstreamError, UsageError
from ctxstream.serialization import encode
from ctxstream.settings import Settings
from ctxstream.settings.incidents import IncidentSettings
from ctxstream.settings.input import FileSettings
from ctxstream.settings.model import ModelSettings
from ctxstream.types import Change


@with_settings(FileSettings, ModelSettings, IncidentSettings)
def backtest(
    settings: Settings,
    file: File = None,
    predictions: Annotated[
        Path | None, typer.Option(metavar="OUT.jsonl", help="Save the prediction events.")
    ] = None,
    changes: Annotated[
        Path | None, typer.Option(metavar="OUT.jsonl", help="Save the change events.")
    ] = None,
    incidents: Annotated[
        Path | None, typer.Option(metavar="OUT.jsonl", help="Save the incidents. Needs --time.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="OUT.png", help="Draw accuracy and changes over time.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="OUT.html", help="Write a self-contained report.")
    ] = None,
    save_prior: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Learn one model from all keys, for --prior-model."),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print only the summary, as JSON.")] = False,
    label_delay: Annotated[
        int, typer.Option(min=0, metavar="N", help="Let each label arrive N rows late.")
    ] = 0,
) -> None:
    """Run the worker's engine over a file, with no broker."""
    from ctxstream.backtesting.incident_periods import group_incidents
    from ctxstream.backtesting.runner import Backtest
    from ctxstream.backtesting.scored_batch import ScoredBatch
    from ctxstream.backtesting.source_runner import run_source
    from ctxstream.backtesting.text_summary import MAX_LISTED_EVENTS, format_summary
    from ctxstream.backtesting.timeline import TimelineRecorder, extract_points

    if incidents and not settings.time_field:
        raise UsageError("--incidents needs event time: name its column with --time")
    source = open_source(file, settings)
    outputs = filter(None, (predictions, changes, incidents, plot, report, save_prior))
    validate_outputs([source.path], outputs)
    run, timelines = Backtest(source.settings, label_delay), TimelineRecorder()
    first_changes: list[Change] = []

    def collect_changes(batch: ScoredBatch) -> None:
        first_changes.extend(batch.changes[: MAX_LISTED_EVENTS - len(first_changes)])

    run.observers.append(collect_changes)
    if plot:
        from ctxstream.backtesting.plot import plot_backtest, save_figure, validate_plot_path

        validate_plot_path(plot)
        run.observers.append(lambda batch: timelines.add(extract_points(batch)))
    if save_prior:
        from ctxstream.backtesting.prior_training import PriorTrainer

        prior_trainer = PriorTrainer(settings)
        run.observers.append(lambda batch: prior_trainer.add(batch.rows))
    try:
        with ExitStack() as stack:
            if changes:
                write_changes = create_line_writer(changes, stack)
                run.observers.append(lambda batch: write_changes(batch.events))
            if predictions:
                write_predictions = create_line_writer(predictions, stack)
                run.observers.append(lambda batch: write_predictions(batch.build_predictions()))
            summary = run_source(
                run, source, report, stack.enter_context(open_progress_bar("rows"))
            )
            if incidents:
                create_line_writer(incidents, stack)(run.incidents)
        if save_prior:
            save_prior.write_bytes(prior_trainer.build_file())
        periods = group_incidents(run.incidents)
        if plot:
            save_figure(plot_backtest(timelines, run.metrics, periods), plot)
    except BrokenPipeError:  # as with `| head`; typer exits quietly
        raise
    except OSError as error:
        name = error.filename or "the results"
        raise CtxstreamError(f"cannot write {name}: {error.strerror}") from None
    show_notes(source.report)
    typer.echo(encode(summary) if json else format_summary(summary, first_changes, periods))

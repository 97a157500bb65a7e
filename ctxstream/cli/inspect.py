"""`ctxstream inspect`."""

from collections.abc import Iterable, Iterator
from typing import Annotated

import msgspec
import typer

from ctxstream.cli.options import GROUP_SETTINGS, with_settings
from ctxstream.errors import CtxstreamError
from ctxstream.formatting import escape_text
from ctxstream.settings import Settings
from ctxstream.types import KeySummary

MAX_SHOWN_ITEMS = 12  # of features, labels and experts


@with_settings(*GROUP_SETTINGS)
def inspect(
    settings: Settings,
    key: Annotated[str, typer.Argument(help="The key to show.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print all of it, as JSON.")] = False,
) -> None:
    """Show a key's state as of the last commit. Workers may be running."""
    from ctxstream.worker.admin.inspect import iter_key_summaries

    found = list(iter_key_summaries(settings, key))
    if not found:
        raise CtxstreamError(f"the group {settings.group_id} has no key {key!r}")
    for partition, stored_settings, summary in found:
        metadata = {
            "partition": partition,
            "preset": stored_settings.preset,
            "task": stored_settings.task,
        }
        if as_json:
            accuracy = None if stored_settings.task == "regression" else _compute_accuracy(summary)
            document = msgspec.structs.asdict(summary) | metadata | {"accuracy": accuracy}
            typer.echo(msgspec.json.encode(document))
        else:
            rows = [("key", key), *metadata.items(), *_format_rows(summary, stored_settings.task)]
            for name, value in rows:
                typer.echo(escape_text(f"{name:<10}{value}"))


def _compute_accuracy(summary: KeySummary) -> float | None:
    return 1 - summary.error if summary.trials else None


def _format_rows(summary: KeySummary, task: str) -> Iterator[tuple[str, object]]:
    yield (
        "status",
        "warming up: too few instances to test its fields" if summary.warming_up else "monitoring",
    )
    yield "trials", f"{summary.trials:,}"
    if summary.trials:
        errors = (summary.error, summary.decayed_error, summary.recent_error)
        values = _format_scores(errors, task)
        name = "MSE" if task == "regression" else "accuracy"
        yield name, "{} overall, {} decayed, {} over the last 20".format(*values)
    if summary.monitored_error is not None and summary.monitored_decayed_error is not None:
        losses = (summary.monitored_error, summary.monitored_decayed_error)
        overall, decayed = _format_scores(losses, task)
        count = summary.monitored_trials
        yield "monitored", f"{overall} overall, {decayed} decayed, in {count:,} trials"
    yield "changes", summary.changes
    yield "context", f"{summary.context} of {summary.contexts}"
    yield "waiting", summary.waiting
    yield "features", ", ".join(_truncate_items(summary.features))
    if summary.labels:
        yield (
            "labels",
            ", ".join(_truncate_items([msgspec.json.encode(x).decode() for x in summary.labels])),
        )
    ranked = sorted(summary.weights.items(), key=lambda item: -item[1])
    for row, line in enumerate(
        _truncate_items([f"{weight:6.1%}  {name}" for name, weight in ranked])
    ):
        yield "" if row else "weights", line


def _format_scores(errors: Iterable[float], task: str) -> list[str]:
    """Format each error as an accuracy or, in regression, an MSE."""
    return [f"{error:.4g}" if task == "regression" else f"{1 - error:.1%}" for error in errors]


def _truncate_items(items: list[str]) -> list[str]:
    return (
        items
        if len(items) <= MAX_SHOWN_ITEMS
        else [*items[:MAX_SHOWN_ITEMS], f"and {len(items) - MAX_SHOWN_ITEMS} more"]
    )

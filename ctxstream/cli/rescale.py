"""`ctxstream rescale`."""

from typing import Annotated, Literal

import typer

from ctxstream.cli.options import GROUP_SETTINGS, with_settings
from ctxstream.formatting import escape_text
from ctxstream.settings import Settings


@with_settings(*GROUP_SETTINGS)
def rescale(
    settings: Settings,
    partitioner: Annotated[
        Literal["murmur2", "crc32", "fnv1a", "observed"] | None,
        typer.Option(help="The producers' key hash. Unset: inferred from where the keys are."),
    ] = None,
) -> None:
    """Move each key's state after partitions were added. Stop the group's workers first."""
    from ctxstream.worker.admin.rescale import rescale_state

    for line in rescale_state(settings, partitioner):
        typer.echo(escape_text(line))

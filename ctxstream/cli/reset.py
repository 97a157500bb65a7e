"""`ctxstream reset`."""

import sys
from typing import Annotated

import typer

from ctxstream.cli.options import GROUP_SETTINGS, with_settings
from ctxstream.errors import UsageError
from ctxstream.formatting import escape_text
from ctxstream.settings import Settings


@with_settings(*GROUP_SETTINGS)
def reset(
    settings: Settings,
    key: Annotated[str | None, typer.Argument(help="The key to delete.")] = None,
    all_keys: Annotated[
        bool, typer.Option("--all", help="Delete every key. The group keeps its offsets.")
    ] = False,
    accept_input: Annotated[
        bool,
        typer.Option(
            "--accept-input",
            help="Keep the keys, and resume after lost input, moved offsets or added partitions.",
        ),
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask before --all.")] = False,
) -> None:
    """Delete a key or a group's state. Stop the group's workers first."""
    if (key is not None) + all_keys + accept_input != 1:
        raise UsageError("give one of KEY, --all and --accept-input")
    if all_keys and not yes and sys.stdin and sys.stdin.isatty():
        typer.confirm(f"Delete all that {escape_text(settings.group_id)} has learned?", abort=True)

    from ctxstream.worker.admin import reset as commands

    if key is not None:
        lines = commands.delete_key(settings, key)
    else:
        lines = commands.delete_all_keys(settings) if all_keys else commands.accept_input(settings)
    for line in lines:
        typer.echo(escape_text(line))

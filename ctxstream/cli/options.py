"""Command-line options generated from the settings."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer
from pydantic import BaseModel
from typer.core import TyperCommand, TyperOption

from ctxstream.settings import Settings, load_settings
from ctxstream.settings.cli_flags import format_default, get_choices, get_flag
from ctxstream.settings.kafka import COMMA_SEPARATED_SETTINGS, TOPIC_SUFFIXES

Command = Callable[..., None]
# The settings that locate a group's topics, for the commands that read or edit its state.
GROUP_SETTINGS = ("bootstrap_servers", "group_id", *TOPIC_SUFFIXES, "label_topic", "repartition")
_CONFIG = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A TOML settings file. Flags and CTXSTREAM_* override it."),
]


class StrictCommand(TyperCommand):
    """A command that rejects a repeated single-value option; Typer would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, occurrences = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(occurrences).items():
            if count > 1 and isinstance(option, TyperOption) and not option.multiple:
                ctx.fail(f"{option.opts[0]} takes one value, but was given {count} times")
        return super().parse_args(ctx, args)


def with_settings(*groups: type[BaseModel] | str) -> Callable[[Command], Command]:
    """Give a command `--config` and a flag for each setting of these groups, or of these names.

    The command takes the loaded `Settings` as its parameter `settings`:

        @with_settings(ModelSettings, "bootstrap_servers")
        def example(settings: Settings, drain: bool = False) -> None: ...
    """
    names = [
        name
        for group in groups
        for name in ([group] if isinstance(group, str) else group.model_fields)
    ]
    flags = {name: _build_option(name) for name in names if get_flag(name)}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(config: Path | None = None, **arguments: Any) -> None:
            provided = {name: arguments.pop(name, None) for name in flags}
            command(settings=load_settings(config, **provided), **arguments)

        added = {"config": _CONFIG, **flags}
        declared = inspect.signature(command).parameters
        parameters = [declared[name] for name in declared if name != "settings"] + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in added
        ]
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = inspect.get_annotations(command) | added
        return with_flags

    return decorate


def _build_option(name: str) -> Any:
    """Return the annotation for the setting `name`. Values stay strings; `Settings` parses them."""
    field = Settings.model_fields[name]
    repeatable = get_origin(field.annotation) in (list, tuple) or name in COMMA_SEPARATED_SETTINGS
    text = str(field.description)
    if field.annotation is bool:
        flag = str(get_flag(name))
        return Annotated[bool | None, typer.Option(f"{flag}/--no-{flag[2:]}", help=text)]
    if repeatable:
        text += " Repeatable."
    if default := format_default(field):
        text += f"  [default: {default}]"
    noun = "N" if field.annotation is int else name.rsplit("_")[-1].upper()
    metavar = "|".join(get_choices(field)) or (noun.removesuffix("S") if repeatable else noun)
    option = typer.Option(str(get_flag(name)), help=text, metavar=metavar)
    return Annotated[list[str] | None if repeatable else str | None, option]

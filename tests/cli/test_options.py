import pytest
import typer
from typer.testing import CliRunner

from ctxstream.cli import app
from ctxstream.cli.options import StrictCommand, with_settings


@pytest.mark.parametrize("flag", ["--label", "--changes", "--config"])
def test_a_repeated_single_value_flag_is_rejected(flag):
    result = CliRunner().invoke(app, ["backtest", flag, "a", f"{flag}=b"])
    assert result.exit_code == 2
    assert f"{flag} takes one value, but was given 2 times" in result.output


def test_repeated_list_flags_keep_every_value():
    example = typer.Typer()

    @example.command(cls=StrictCommand)
    @with_settings("input_topic", "ignore_fields")
    def print_settings(settings):
        print(settings.input_topics, settings.ignore_fields)

    arguments = [
        "--input-topic",
        "a,b",
        "--input-topic",
        "c",
        "--input-topic",
        "a",
        "--ignore",
        "x",
        "--ignore",
        "y",
    ]
    assert CliRunner().invoke(example, arguments).output == "['a', 'b', 'c'] ['x', 'y']\n"


@pytest.mark.parametrize("command", ["inspect", "reset", "rescale"])
def test_a_state_command_takes_every_topic_flag_of_the_worker(command):
    commands = typer.main.get_command(app).commands
    worker_flags, flags = (
        {each.name for each in commands[name].params} for name in ("run", command)
    )
    assert {name for name in worker_flags if name.endswith(("_topic", "repartition"))} <= flags

"""Run a command inside the test's own process, which saves a start of Python for each."""

import json
import shlex

from typer.testing import CliRunner

from mlhw.cli import app


def printed(command):
    """The standard output of a command that must succeed. `command` is what follows `mlhw`."""
    done = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def printed_json(command):
    return json.loads(printed(f"{command} --json"))

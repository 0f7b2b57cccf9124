"""`tests.support`'s `mlhw` and `mlhw_json` without a start of Python, for tests whose subject is not the process."""

import io
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout

import pytest

from mlhw import cli
from tests.support import strict_json


def mlhw(*arguments, status=0, env=None, cwd=None):
    """Call the command's real entry point in the test's own process."""
    out, err = io.StringIO(), io.StringIO()
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.setattr(sys, "argv", ["mlhw", *map(str, arguments)])
        patch.setattr(sys, "excepthook", sys.excepthook)  # which typer replaces
        for name, value in {"COLUMNS": "200", **(env or {})}.items():
            patch.setenv(name, value)
        if cwd:
            patch.chdir(cwd)
        with pytest.raises(SystemExit) as ended:
            cli.main()
    done = subprocess.CompletedProcess(arguments, ended.value.code or 0, out.getvalue(), err.getvalue())
    assert done.returncode == status, done.stdout + done.stderr
    return done


def mlhw_json(*arguments, **options):
    return strict_json(mlhw(*arguments, "--json", **options).stdout)

"""What many tests need: waiting, running the command, and skipping honestly."""

import contextlib
import json
import os
import subprocess
import sys
import time

import psutil
import pytest


def need(present, reason):
    """Skip where something is absent, but fail in CI, which installs everything."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def until(condition, timeout_s=120, every_s=0.05):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(every_s)
    return value


def mlhw(*arguments, status=0, env=None, cwd=None):
    """Run the real command in a process of its own."""
    done = subprocess.run(
        [sys.executable, "-m", "mlhw", *map(str, arguments)],
        capture_output=True,
        text=True,
        env={**os.environ, "COLUMNS": "200", **(env or {})},
        cwd=cwd,
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def mlhw_json(*arguments, **options):
    return strict_json(mlhw(*arguments, "--json", **options).stdout)


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    return json.loads(text, parse_constant=refuse)


def workers_of(home):
    """The live workers of a home folder, by the process ids that they wrote there."""
    found = []
    for lock in (home / "locks").glob("*.worker"):
        with contextlib.suppress(ValueError, OSError, psutil.Error):
            process = psutil.Process(int(lock.read_text()))
            if process.environ().get("MLHW_HOME") == str(home) and "worker" in " ".join(process.cmdline()):
                found.append(process)
    return found


def stop_worker(home):
    for worker in workers_of(home):
        with contextlib.suppress(psutil.Error):
            worker.kill()


def within(found, expected):
    """`found` without the fields that later versions added."""
    if isinstance(expected, dict):
        return {name: within(found[name], value) for name, value in expected.items()}
    if isinstance(expected, list):
        return [within(*pair) for pair in zip(found, expected, strict=True)]
    return found

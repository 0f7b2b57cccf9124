import sys

import pytest

from mlhw.errors import InputError
from mlhw.jobs.tracing import Tracer


@pytest.mark.slow
def test_a_long_last_line_is_quoted_from_its_start(tmp_path, monkeypatch):
    dying = tmp_path / "python"
    dying.write_text(f"#!/bin/sh\nprintf 'earlier\\nWhy: {'x' * 9000}\\n\\n' >&2\nexit 3\n")
    dying.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(dying))
    with Tracer() as tracer, pytest.raises(InputError, match=r"status 3\. Why: x{295}$"):
        tracer.measure_cpu(1)

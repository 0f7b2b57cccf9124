import pytest

from mlhw.lab.exchange.own_runs import preview_log


@pytest.fixture
def read():
    """Read a log's text, bytes or path without storing it. A question is raised, as by an import."""

    def reading(source, name="log.csv", **stated):
        preview = preview_log(source.encode() if isinstance(source, str) else source, name=name, **stated)
        if preview.question:
            raise preview.question
        return preview.runs

    return reading

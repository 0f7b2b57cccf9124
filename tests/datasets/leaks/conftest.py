import pytest

from mlhw import datasets


@pytest.fixture
def inspect(tmp_path):
    def inspect(frame, **how):
        frame.to_csv(tmp_path / "t.csv", index=False)
        return datasets.inspect(str(tmp_path / "t.csv"), **how)

    return inspect

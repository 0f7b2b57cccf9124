import os
import shutil
import subprocess
import tempfile

import pytest

from mlhw.machine.scratch import folders_of, prefix_of, remove_abandoned, scratch_folder


@pytest.fixture(autouse=True)
def _own_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def left_by_a_kill(run_id=""):
    with scratch_folder(run_id) as folder:
        return shutil.copytree(folder, folder.with_suffix(".killed"))


def test_only_a_folder_that_nobody_holds_is_removed():
    with scratch_folder() as held:
        abandoned = left_by_a_kill()
        os.utime(held, (0, 0))
        remove_abandoned()
        assert (held.exists(), abandoned.exists()) == (True, False)


def test_a_killed_engines_reports_are_left_for_a_day():
    abandoned = left_by_a_kill("abcdefghjk")
    remove_abandoned()
    assert [folder.resolve() for folder in folders_of("abcdefghjk")] == [abandoned]
    os.utime(abandoned, (0, 0))
    remove_abandoned()
    assert not abandoned.exists()


def test_a_folder_without_its_lock_is_removed_once_its_process_has_died(tmp_path):
    """The kill came as it was being made, or deleted."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as engine:
        folder = tmp_path / f"{prefix_of(engine.pid)}x"
        (folder / "checkpoints").mkdir(parents=True)
        remove_abandoned()
        assert folder.exists()
    remove_abandoned()
    assert not folder.exists()

"""Weights are kept whole or not at all, and never at the cost of the run."""

import errno
import shutil

import pytest

from mlhw import paths
from mlhw.engine.weights import saving

FILES = ["held_out.json", "load_model.py", "model.json", "model.safetensors"]
SMALL = {"model": "logistic", "dataset": "iris"}
COUNTING = """
class Counting(nn.Linear):
    def get_extra_state(self): return {}
    def set_extra_state(self, _): pass
"""


def why_not(run):
    assert list(paths.weights_dir(run.id).glob("*")) == []
    (text,) = (notice.text for notice in run.notices if notice.code == "no_weights")
    return text


def test_a_run_keeps_its_files_without_a_notice(kept):
    run, folder = kept(**SMALL)
    assert (sorted(file.name for file in folder.iterdir()), run.notices) == (FILES, ())
    assert list(folder.parent.iterdir()) == [folder]


def test_a_tree_keeps_nothing_and_has_no_notice_of_it(kept):
    run, folder = kept(model="tree", dataset="iris")
    assert (folder.parent.exists(), run.notices) == (False, ())


def test_weights_over_the_limit_are_left_with_the_setting_that_would_keep_them(kept, monkeypatch):
    wide = {"model": "mlp:4-40000-3", "dataset": "iris", "epochs": 1, "preset": "reference"}
    monkeypatch.setattr(saving, "LIMIT_MIB", 1)
    assert why_not(kept(**wide)[0]).endswith("is 1 MiB. To keep them, run it again with MLHW_WEIGHTS_MIB=2.")
    monkeypatch.setenv("MLHW_WEIGHTS_MIB", "2")
    assert kept(**wide)[1].is_dir()


def test_a_studys_runs_have_a_lower_limit(kept, monkeypatch):
    read_run = saving.read_run
    monkeypatch.setattr(saving, "read_run", lambda log: read_run(log).but(study_id="somestudy"))
    monkeypatch.setattr(saving, "LIMIT_IN_STUDY_MIB", 1e-6)
    assert "the limit for a study's run" in why_not(kept(**SMALL)[0])


@pytest.mark.parametrize(("value", "said"), [("0", "MLHW_WEIGHTS_MIB is 0."), ("1GB", "a whole number of MiB")])
def test_the_setting_can_turn_them_off_and_a_bad_one_is_named(kept, monkeypatch, value, said):
    monkeypatch.setenv("MLHW_WEIGHTS_MIB", value)
    assert said in why_not(kept(**SMALL)[0])


def test_a_nearly_full_disk_is_left_to_the_logs(kept, monkeypatch, tmp_path):
    usage = shutil.disk_usage(tmp_path)._replace(free=100 * 2**20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "the disk has 100 MiB free" in why_not(kept(**SMALL)[0])


def test_a_disk_that_fills_midway_leaves_no_part_and_the_run_succeeds(kept, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(saving.os, "fsync", fail)
    assert why_not(kept(**SMALL)[0]).startswith(f"The weights were not kept: the disk that holds {paths.home()}")


def test_state_that_would_need_a_pickle_is_named(kept, own_model):
    model = own_model("return self.fc(x.flatten(1))\n", "self.fc = Counting(64, 10)", top=COUNTING)
    run, _ = kept(model=model, epochs=1, batch_size=2048, preset="reference")
    assert "fc._extra_state is not a tensor" in why_not(run)

import io
import re
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlhw.errors import InputError
from mlhw.jobs import bundles as packing
from mlhw.jobs import launcher
from mlhw.lab.exchange import bundles
from mlhw.lab.runs import history, queueing
from mlhw.lab.studies import saved_studies
from mlhw.spec import RunSpec
from tests.in_process import mlhw_json
from tests.made_runs import finished, finished_events

RUNS = [finished("first"), finished("second")]
BUNDLE = packing.pack(RUNS)


def rezipped(change, folder=""):
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(BUNDLE)) as source, zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            if (content := change(name, source.read(name))) is not None:
                target.writestr(folder + name, content)
    return packed.getvalue()


def in_last_log(change):
    return rezipped(lambda name, content: change(content) if RUNS[1].id in name else content)


def as_file(folder, content):
    file = folder / "gpu.zip"
    file.write_bytes(content)
    return file


def test_a_study_arrives_whole_in_another_home_and_only_once(tmp_path, monkeypatch):
    runs = [queueing.record(finished_events(name)) for name in ("año", "b")]
    saved = saved_studies.save_comparison("mine", [run.id for run in runs])
    file = tmp_path / "out.zip"
    assert mlhw_json("export", "mine", "-o", file)["exported"] == 2
    monkeypatch.setenv("MLHW_HOME", str(tmp_path / "other"))
    counts = [mlhw_json("import", file) for _ in range(2)]
    assert [(count["imported"], count["skipped"]) for count in counts] == [(2, 0), (0, 2)]
    assert (saved_studies.get_study("mine"), saved_studies.study_runs("mine")) == (saved, runs)
    assert len(history.list_runs()) == 2


def test_a_run_that_has_not_ended_is_left_out_and_named(tmp_path, monkeypatch):
    monkeypatch.setattr(launcher, "tend", lambda: None)
    done, waiting = queueing.record(finished_events()), queueing.submit(RunSpec())
    exported = bundles.export_bundle([done.id, waiting.id], tmp_path / "out.zip")
    assert (exported.runs, exported.unfinished) == ((done.id,), (waiting.id,))
    with pytest.raises(InputError, match="no run has ended"):
        bundles.bundle_bytes([waiting.id])


def test_a_bundle_that_was_unpacked_and_zipped_again_still_imports(tmp_path):
    again = as_file(tmp_path, rezipped(lambda _, content: content.replace(b"\n", b"\r\n"), folder="bundle/"))
    assert history.get_runs(bundles.import_bundle(again).imported) == RUNS


def test_an_edited_log_may_end_in_empty_lines_and_spell_half_a_character(tmp_path):
    edited = in_last_log(lambda content: content.replace(b"node-7", b"node-\\ud83d") + b"\n\n")
    bundles.import_bundle(as_file(tmp_path, edited))
    assert history.get_run(RUNS[1].id).machine.name == "node-?"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"<html>", "not a zip"),
        (BUNDLE[:-40], "damaged or not a zip"),
        (rezipped(lambda name, content: None if name == "manifest.json" else content), "not an mlhw bundle"),
        (rezipped(lambda _, content: content.replace(b'"format": 2', b'"format": 3')), "newer bundle format 3"),
        (in_last_log(lambda content: None), "is missing"),
        (in_last_log(lambda content: content.replace(b'"format":2', b'"format":3')), "too new"),
        (in_last_log(lambda content: content.replace(b'"train_s":0.1', b'"train_s":NaN')), "damaged at line .*train_s"),
        (in_last_log(lambda content: content[: content.rindex(b'{"type":"ended"')]), "has no ending"),
        (in_last_log(lambda content: content.replace(RUNS[1].id.encode(), b"../../escape")), "damaged at line 1: id"),
        (in_last_log(lambda content: content.replace(b'"epoch":3', b'"epoch":' + b"9" * 30)), "line .*: epoch"),
        (in_last_log(lambda content: content.replace(b'"epoch":3', b'"epoch":2')), "epochs repeat"),
        (in_last_log(lambda content: content.replace(b'"train_s":0.1', b'"train_s":1e308')), "line .*: train_s"),
        (in_last_log(lambda content: content.replace(b'"wall_s":2', b'"wall_s":-2')), "line .*: wall_s"),
        (in_last_log(lambda content: re.sub(rb'(created_at":")\d+', rb"\g<1>0001", content)), "line 1: created_at"),
        (in_last_log(lambda content: b" " * 2**21), "more than the limit of 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_bundle_is_refused_whole_and_by_name(home, tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(packing, "MAX_UNPACKED_MIB", 1)
    with pytest.raises(InputError, match=rf"Nothing was imported from gpu\.zip: .*{cause}"):
        bundles.import_bundle(as_file(tmp_path, content))
    assert (history.list_runs(), list(home.rglob("*.jsonl"))) == ([], [])


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.dictionaries(st.integers(0, len(BUNDLE) - 1), st.integers(0, 255), min_size=1, max_size=3))
def test_changed_bytes_give_the_true_runs_or_a_refusal_never_other_figures(changes):
    content = bytes(changes.get(place, byte) for place, byte in enumerate(BUNDLE))
    try:
        outcome = packing.unpack(io.BytesIO(content), "x.zip").runs
    except InputError as refusal:
        outcome = str(refusal)
    assert outcome == RUNS or outcome.startswith("Nothing was imported from x.zip")

import csv
import io
import shlex

import pytest
from PIL import Image

from mlhw.errors import InputError
from mlhw.events import Ended, Header, Label, run_from
from mlhw.lab.benchmarks import guide_figures, launching, reading_comparisons, readings
from mlhw.lab.runs import checks, commands, history
from mlhw.report.charts.benchmark_charts import charts_for
from mlhw.results import Machine, Notice, Reading, Setup
from mlhw.workloads import bench_options
from mlhw.workloads.bench_options import DETECTOR
from tests.in_process import mlhw, mlhw_json


def finished(name, *events, device="cpu", machine="here", **values):
    (spec,) = launching.plan(name, [device], **values)
    known = [Machine(name=machine), Setup(device_name="Stand-in GPU" if device != "cpu" else "Stand-in CPU")]
    return run_from([Header(spec=spec), *known, *events, Ended(status="succeeded")])


def product(seconds, dtype, size=5000):
    labels = {"size": size, "dtype": dtype}
    rate = Reading(name="rate", value=2 * size**3 / seconds / 1e9, unit="GFLOP/s", labels=labels)
    return Reading(name="time", value=seconds, unit="s", labels=labels), rate


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("matmull", {}, "Did you mean matmul"),
        ("matmul", {"options": {"size": 5}}, "Did you mean sizes"),
        ("matmul", {"options": {"sizes": "5,0"}}, "whole numbers from 1 to 65536"),
        ("matmul", {"options": {"sizes": "5,000"}}, "cannot be '000'"),
        ("matmul", {"options": {"sizes": ""}}, "from 1 to 16 values"),
        ("matmul", {"options": {"dtypes": "fp32"}}, "float32"),
        ("matmul", {"options": {"sizes": 65536}}, "needs about 96.0 GiB of RAM"),
        ("matmul", {"model": "mlp"}, "--model does not apply"),
        ("transfer", {"options": {"sizes_mib": 65536}}, "Use smaller sizes_mib"),
        ("memory", {"options": {"models": "resnet5"}}, "Did you mean resnet50"),
        ("memory", {"options": {"gpu": "RTX 4091"}}, "4090"),
        ("input", {"dataset": "no/such/folder"}, "not a folder with image files"),
        ("input", {"model": "mlp"}, "torchvision or timm model"),
        ("inference", {"model": "forest"}, "not a network"),
        ("inference", {"model": "smallcnn", "dataset": "iris"}, "learns from images"),
        ("inference", {"model": "transformers:bert-base", "seq_len": 600}, "up to 512 tokens"),
        ("inference", {"options": {"batch_sizes": 65536}}, "Use smaller batch_sizes"),
        ("iris-forest", {"options": {"trees": 5}}, "Unknown loop option"),
    ],
)
def test_bad_settings_are_refused_and_nothing_is_queued(name, values, message, monkeypatch):
    monkeypatch.setattr("mlhw.lab.runs.benchmark_checks.allotted_ram_mib", lambda: 16_384)
    with pytest.raises(InputError, match=message):
        launching.start(launching.plan(name, ["cpu"], **values))
    assert history.list_runs() == []


def test_one_absent_device_queues_none_of_the_others():
    with pytest.raises(InputError, match="cuda:63 was asked for"):
        launching.start(launching.plan("matmul", ["cpu", "cuda:63"]))
    assert history.list_runs() == []


def test_a_stored_spec_spells_out_its_settings_and_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my cats").mkdir()
    Image.new("RGB", (4, 4)).save(tmp_path / "my cats" / "1.PNG")
    spec = checks.check(launching.plan("input", dataset="my cats", options={"workers": "2, 0"})[0])
    assert spec.options == {"workers": "0,2", "batches": 100, "gpu": "Tesla T4"}
    assert shlex.split(commands.command_for(spec))[3:] == [
        *("--device", "cpu", "--dataset", f"{tmp_path}/my cats", "--option", "workers=0,2")
    ]


def test_memory_off_cuda_is_predicted_with_ranges_and_stored_once():
    specs = launching.plan("memory", ["cpu"])
    (run,) = launching.start(specs, key="one click")
    launching.start(specs, key="one click")
    assert [row.id for row in launching.stored("memory")] == [run.id]
    assert run.provenance == "predicted" and len(run.readings) == 15
    assert all(r.provenance == "predicted" and r.low <= r.value < r.high for r in run.readings)
    allocated, peak, reserved = (r.value for r in run.readings if r.labels == {"model": "ResNet-50"})
    assert allocated == pytest.approx(25_557_032 * 4 / 2**20, abs=1) and allocated < peak <= reserved
    assert readings.names_of([run]) == ["T4"]


def test_devices_are_compared_only_in_the_same_number_type():
    cpu = finished("matmul", *product(4.0, "float64"), *product(2.0, "float32"), Notice(code="disturbed", text="Busy."))
    gpu = finished("matmul", *product(0.1, "float32"), *product(0.01, "float16"), device="cuda")
    comparison = reading_comparisons.compare_readings(cpu, gpu)
    assert [(pair.labels["dtype"], pair.speedup) for pair in comparison.pairs] == [("float32", pytest.approx(20))] * 2
    assert comparison.verdict.startswith("Stand-in GPU runs at 20.0× the speed of CPU.")
    assert comparison.warnings == ("CPU: Busy.",)
    with pytest.raises(InputError, match="no case in common"):
        reading_comparisons.compare_readings(cpu, finished("matmul", *product(1, "float32", size=10)))
    with pytest.raises(InputError, match="different benchmarks"):
        reading_comparisons.compare_readings(cpu, finished("transfer"))


def test_the_guides_figure_stands_beside_ours_only_for_the_same_case():
    bars = charts_for("matmul", readings.sources_of([finished("matmul", *product(4.0, "float64"))]))[0].bars
    assert [(bar.row, bar.value, bar.provenance) for bar in bars] == [
        ("CPU: float64", 4.0, "measured"),
        ("The guide's CPU: float64", 2.45, "published"),
        ("The guide's GPU: float32", 0.05, "published"),
    ]
    assert guide_figures.guide_sources([finished("matmul", *product(1, "float64", size=1000))]) == []
    detection = Reading(name="p50", value=0.1, unit="s", labels={"model": DETECTOR, "batch_size": 1})
    assert [source.readings[0].value for source in guide_figures.guide_sources([finished("inference", detection)])] == [
        2,
        0.02,
    ]
    assert all(map(guide_figures.guide_text, (*bench_options.NAMES, "probe")))
    assert "117.6 min" in guide_figures.guide_text("probe") and "float64" in guide_figures.guide_text("matmul")


@pytest.mark.parametrize(("share", "verdict"), [(0.1, "idle about 90%"), (1, "may or may not"), (10, "keeps up")])
def test_the_loader_is_held_against_what_the_gpu_would_consume(share, verdict):
    options = {"gpu": "RTX 4090"}
    (need,) = readings.needed_rate(launching.plan("input", options=options)[0]).readings
    assert (
        need.provenance == "predicted"
        and need.value > readings.needed_rate(launching.plan("input")[0]).readings[0].value
    )
    loading = Reading(name="images", value=need.value * share, unit="images/s", labels={"workers": 4})
    run = finished("input", loading, options=options)
    assert verdict in readings.headline(run)
    assert [source.readings[0].value for source in guide_figures.guide_sources([run])] == [6400 / 45.2, 6400 / 12.3]


def test_the_csv_keeps_full_values_their_provenance_and_names_as_text():
    run = finished("matmul", *product(1.23456789, "float64"), Label(name="=1+1"))
    rows = list(csv.DictReader(io.StringIO(readings.readings_csv([run]))))
    assert [(row["source"], row["value"], row["provenance"]) for row in rows if row["figure"] == "time"] == [
        ("'=1+1", "1.23456789", "measured"),
        ("The guide's CPU", "2.45", "published"),
        ("The guide's GPU", "0.05", "published"),
    ]


def test_two_machines_are_named_apart():
    runs = [finished("matmul", machine=name) for name in ("laptop", "cluster", "cluster")]
    assert readings.names_of(runs) == ["CPU, laptop", f"CPU, cluster ({runs[1].id})", f"CPU, cluster ({runs[2].id})"]


def test_exercise_1_is_the_guides_job():
    spec = checks.check(launching.plan("exercise-1", ["cpu"])[0])
    assert (spec.model, spec.epochs, spec.batch_size, spec.optimizer) == ("mlp:1000-512-256-10", 10, 10_000, "adam")


@pytest.mark.slow
def test_the_commands_run_through_the_worker():
    forest = mlhw_json("bench", "iris-forest", "--threads", 1)
    assert forest["runs"][0]["fit"]["accuracy"] > 0.85 and forest["beside"][0]["readings"][0]["value"] == 0.125
    small = ("--option", "sizes=32", "--option", "dtypes=float32", "--option", "min_ms=1")
    assert "32 × 32, float32" in mlhw("bench", "matmul", "--device", "cpu", "--threads", 1, *small).stdout
    probe = mlhw_json("probe", "--model", "mlp", "--preset", "reference", "--threads", 1, "--epochs", 100)
    assert probe["epoch_low_s"] < probe["epoch_s"] < probe["epoch_high_s"] and probe["job_s"] > 100 * probe["epoch_s"]

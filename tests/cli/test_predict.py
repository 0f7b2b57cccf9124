import csv
import json

import pytest

from mlhw.advisor.question import Question
from mlhw.errors import InputError
from mlhw.lab.estimates.advice import answer
from mlhw.lab.estimates.table.case_tables import PREDICTED_COLUMNS, as_csv, predict_table
from tests.in_process import mlhw_json
from tests.support import mlhw

CLEAN = (
    "model,gpu,batch_size,image_size,precision\n"
    "torchvision:resnet50,Tesla T4,32,224,amp_fp16\n"
    "torchvision:resnet18,GeForce RTX 3090,1024,,\n"
)


def predicted(tmp_path, content):
    (tmp_path / "cases.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return predict_table(tmp_path / "cases.csv")


def figures(table):
    return [[row[column] for column in PREDICTED_COLUMNS] for row in table.rows]


@pytest.mark.slow
def test_rows_keep_their_order_and_each_failure_is_only_its_own(tmp_path):
    (tmp_path / "nets.py").write_text("import os\ndef crash(): os._exit(3)\n")
    rows = [
        ("nets.py:crash", "T4", "8", "ended its process, with status 3"),
        ("torchvision:resnet50", "RTX 3090", "32", ""),
        ("torchvision:resnet5O", "T4", "8", "Did you mean resnet50"),
        ("mlp:64-128-10", "RTX 4091", "8", "The nearest names are GeForce RTX 4090"),
        ("mlp:30-20-10", "T4", "8", "No published timing covers a step this small"),
        ("mlp", "T4", "many", "batch_size cannot be 'many'"),
        ("mlp", "T4", "0", "batch_size cannot be 0"),
        ("mlp", "", "8", "must not be blank"),
        ("transformers:missing.json", "T4", "8", f"no configuration file at {tmp_path}"),
        ("forest", "T4", "8", "scikit-learn"),
        ("transformers:gpt2-xl", "T4", "8", "Does not fit"),
    ]
    with (tmp_path / "cases.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("model", "gpu", "batch_size"), *(row[:3] for row in rows)])
    done = mlhw("predict", tmp_path / "cases.csv", "-o", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        written = list(csv.DictReader(file))
    assert list(written[0]) == ["model", "gpu", "batch_size", *PREDICTED_COLUMNS]
    assert [tuple(row.values())[:3] for row in written] == [row[:3] for row in rows]
    assert [(row[3], out["note"]) for row, out in zip(rows, written, strict=True) if row[3] not in out["note"]] == []
    assert [n for n, row in enumerate(written) if row["pred_step_ms"] or row["pred_peak_mib"]] == [1, 4, 10]
    for column in ("pred_step_ms", "pred_peak_mib"):
        assert float(written[1][f"{column}_low"]) < float(written[1][column]) < float(written[1][f"{column}_high"])
    assert "Predicted 3 of 11 rows" in done.stderr


def test_it_agrees_with_advise(tmp_path):
    (tmp_path / "cases.csv").write_text("model,gpu,batch_size,precision\ntorchvision:resnet50,Tesla T4,32,fp32\n")
    (row,) = mlhw_json("predict", tmp_path / "cases.csv")["rows"]
    advice = answer(Question(model="torchvision:resnet50", batch_size=32, precision="fp32"), measure=False)
    (t4,) = (found for found in advice.gpus if found.name == "Tesla T4")
    assert row["pred_peak_mib"] == round(t4.peak_mib)
    assert row["pred_step_ms"] == pytest.approx(t4.step_ms, rel=1e-3)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.replace(",", ";").replace("\n", "\r\n").encode(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "My cases\n\n" + CLEAN.replace("batch_size", "Batch Size").replace("amp_fp16", " AMP_FP16 "),
        CLEAN.replace("224", "224.0").replace("1024,,", '"1,024",NA,nan'),
    ],
    ids=["excel-europe", "utf-16", "typed", "pandas"],
)
def test_files_as_people_save_them_give_the_same_figures(tmp_path, content):
    expected = figures(predicted(tmp_path, CLEAN))
    assert all(row[0] for row in expected)
    assert figures(predicted(tmp_path, content)) == expected


def test_source_and_measurements_are_never_inputs(tmp_path):
    row = "torchvision:resnet50,Tesla T4,32"
    table = predicted(tmp_path, f"model,gpu,batch_size,source,step_ms\n{row},lambda,1\n{row},timm,9000\n")
    assert figures(table)[0] == figures(table)[1]


def test_notes_survive_formulas_stay_text_and_output_can_be_predicted_again(tmp_path):
    first = as_csv(predicted(tmp_path, "model,gpu,batch_size,note\nmlp,T4,8,=1+1\n"))
    assert first.splitlines()[1].startswith("mlp,T4,8,'=1+1,")
    assert as_csv(predicted(tmp_path, first)) == first


def test_a_missing_column_is_named(tmp_path):
    with pytest.raises(InputError, match="no column batch_size"):
        predicted(tmp_path, "model,gpu\nmlp,T4\n")


def test_a_place_that_cannot_be_written_is_refused_first(tmp_path):
    done = mlhw("predict", tmp_path / "absent.csv", "-o", tmp_path / "no" / "out.csv", "--json", status=2)
    assert "Cannot write" in json.loads(done.stdout)["error"]


def test_short_names_and_stray_marks_are_read_as_meant(tmp_path):
    typed = "model,gpu,batch_size,image_size,precision,input_copy\n"
    typed += "ResNet-50,Ｔ４,32,224,ａｍｐ_ｆｐ１６,0.0\nresnet18,rtx 3090,1024,None,fp32.,<NA>\n"
    assert figures(predicted(tmp_path, typed)) == figures(predicted(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("cells", "meant"),
    [(["1.024", "2.000"], [1024, 2000]), (["1,024", "many"], [1024, None]), (["2.000", "1024.000"], [2, 1024])],
)
def test_a_separator_in_a_count_is_read_by_its_column(tmp_path, cells, meant):
    def steps_ms(sizes):
        rows = "".join(f"smallcnn;T4;{size};2.6\n" for size in sizes)
        return [row["pred_step_ms"] for row in predicted(tmp_path, f"model;gpu;batch_size;torch_version\n{rows}").rows]

    assert steps_ms(cells) == steps_ms(meant) and steps_ms(meant)[0]


def test_a_cell_in_doubt_is_refused_and_a_misspelt_column_is_named(tmp_path):
    header = "model;gpu;batch_size;torch_version;precison;img_size;source;step_ms;peak_mib;flag\n"
    table = predicted(tmp_path, header + "mlp;T4;2.000;2.6;;;;;;\nmlp;T4;8;01.Okt;;;;;;\n")
    assert "could mean 2 or 2000" in table.rows[0]["note"]
    assert "torch_version cannot be '01.Okt'" in table.rows[1]["note"]  # 1.10, taken for a date
    assert [warning.split()[-3] for warning in table.warnings] == ["precision,", "image_size,"]


def test_standard_output_is_utf8_in_any_locale(tmp_path):
    (tmp_path / "cases.csv").write_text("model,gpu,batch_size,who\nmlp,T4,8,Zoë\n", encoding="utf-8")
    assert "mlp,T4,8,Zoë," in mlhw("predict", tmp_path / "cases.csv", env={"PYTHONIOENCODING": "ascii"}).stdout

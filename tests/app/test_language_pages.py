import json
from copy import deepcopy

import pytest

from mlhw.lab import estimates
from mlhw.report import tables
from tests.app.pages import drawn, named, text_of

SMALL = "SmolLM2 135M"
CONFIG = {
    "model_type": "llama", "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2,
    "num_attention_heads": 4, "vocab_size": 1000,
}  # fmt: skip


def answer(**settings):
    return estimates.answer(estimates.Question(**settings), measure=False)


def labels(app):
    return {field.label for kind in ("text_input", "selectbox", "checkbox", "button_group") for field in app.get(kind)}


@pytest.fixture
def asked(monkeypatch):
    """The questions that the page asks. They get no answer, which spares the wait for one."""
    questions = []

    def record(question, measure):
        questions.append(question)
        raise estimates.NotTracedError("Recorded.", "mlhw advise")

    monkeypatch.setattr("mlhw.lab.estimates.answer", record)
    return questions


@pytest.mark.slow
def test_a_fine_tune_gets_the_terminals_answer_then_a_marked_grid_and_the_settings(open_page):
    app = open_page("advisor", task="Fine-tune", gpu="RTX 3060 12 GB", owned="true")
    same = answer(model="Llama 3.1 8B", gpu="RTX 3060 12 GB", owned=True)
    assert app.header[0].value.replace("\\", "") == same.decision.headline
    assert same.summary in text_of(app) and [block.value for block in app.code] == [same.fine_tune.code.strip()]
    own = app.table[0].value.iloc[0]
    assert own["GPU"].startswith("Your") and "material/close" in own["Full fine-tuning"]
    assert "material/check_circle" in own["QLoRA"]


def test_running_on_a_mac_gets_the_terminals_answer(open_page):
    mac = next(
        title for title in named(open_page("advisor", task="Run").selectbox, "A GPU to check").options if "M4" in title
    )
    text = text_of(open_page("advisor", task="Run", gpu=mac))
    same = answer(model="Llama 3.1 8B", gpu=mac, inference=True)
    assert same.decision.headline in text and tables.running_speed_sentence(same) in text


def test_each_task_shows_only_its_own_fields_and_a_model_that_suits_it(open_page, asked):
    app = open_page("advisor", net="BERT-base")
    seen = {"Train": labels(app)}
    for task in ("Fine-tune", "Run", "Train"):
        app = drawn(app.button_group(key="task").set_value(task))
        seen.setdefault(task, labels(app))
    assert [question.model for question in asked] == ["BERT-base", "Llama 3.1 8B", "Llama 3.1 8B", "ResNet-50"]
    for task, label in (("Train", "Dataset"), ("Fine-tune", "LoRA rank"), ("Run", "Quantisation")):
        assert [each for each in seen if label in seen[each]] == [task]


@pytest.mark.parametrize(
    ("link", "meant"),
    [
        ("net=7B", {"method": "full"}),
        ("net=7B&inference=true", {"inference": True}),
        ("task=Fine-tune&net=GPT-2", {"method": "lora"}),
        ("task=Fine-tune&net=7B&method=Full&rank=8&upcast=Off", {"method": "full"}),
        (
            "task=Fine-tune&net=Gemma 3 4B&method=QLoRA&tokens=300&batch=6&parts=3&passes=2&total_tokens=1e6&images=2"
            "&rank=8&targets=q_proj&upcast=Off&double_quant=On&precision=mixed bfloat16&opt=Adafactor&compile=On"
            "&checkpointing=Off&chunked_loss=On&attention=Eager&gpus=2&sharding=ZeRO-2&offload=Activations",
            {"method": "qlora", "seq_len": 300, "batch_size": 6, "accumulation": 3, "epochs": 2, "tokens": 10**6}
            | {"images": 2, "lora_rank": 8, "lora_targets": "q_proj", "kbit_upcast": False, "double_quant": True}
            | {"precision": "amp_bf16", "optimizer": "adafactor", "compile": True, "checkpointing": False}
            | {"chunked_loss": True, "attention": "eager", "n_gpus": 2, "sharding": "zero2", "offload": "activations"},
        ),
        (
            "task=Run&net=7B&engine=vLLM&quantisation=AWQ&prompt=9&new_tokens=8&sequences=7&answers=60&gpus=2&rank=4",
            {"inference": True, "engine": "vLLM", "quantisation": "AWQ", "seq_len": 9, "new_tokens": 8}
            | {"batch_size": 7, "samples": 60, "n_gpus": 2},
        ),
    ],
    ids=["train", "inference", "traced", "hidden", "fine-tune", "run"],
)
def test_a_link_asks_what_it_says_and_nothing_more(open_page, asked, link, meant):
    query = dict(pair.split("=") for pair in link.split("&"))
    open_page("advisor", **query)
    assert asked == [estimates.Question(model=query["net"], **meant)]


@pytest.mark.parametrize(
    ("query", "said"),
    [({"net": "ResNet-50"}, "not a language model"), ({"net": SMALL, "targets": "*w9*"}, "*w9*")],
)
def test_a_fault_is_shown_beside_the_whole_form(open_page, query, said):
    app = open_page("advisor", task="Fine-tune", **query)
    assert said in text_of(app) and app.error and not app.header
    assert {"Model", "LoRA targets"} <= labels(app)


@pytest.mark.parametrize("task", ["Train", "Fine-tune", "Run"])
def test_a_remote_visitors_model_must_lie_in_a_data_folder(open_page, asked, monkeypatch, tmp_path, task):
    monkeypatch.setenv("MLHW_NO_LOGIN", "1")
    monkeypatch.setattr("ui.auth.access.beyond_loopback", lambda: True)
    (tmp_path / "private.json").write_text(json.dumps(CONFIG))
    assert "outside the folders" in text_of(open_page("advisor", task=task, net=str(tmp_path / "private.json")))
    assert asked == []


@pytest.mark.parametrize(
    ("task", "part", "source", "said"),
    [
        ("Fine-tune", "finetune_memory", "fully specified", "expect peak memory to be off by 62–71%"),
        ("Run", "generation", "all", "expect generated tokens a second to be off by 62–71%"),
    ],
)
def test_the_accuracy_page_leads_with_each_tasks_shipped_figure(open_page, monkeypatch, task, part, source, said):
    figures = deepcopy(estimates.accuracy())
    for trial, error in (("models", 0.71), ("gpus", 0.62)):
        figures[part][trial]["sources"][source]["median_error"] = error
    monkeypatch.setattr("mlhw.lab.estimates.accuracy", lambda: figures)
    app = open_page("accuracy", task=task)
    assert said in app.markdown[0].value
    assert len(app.dataframe[0].value) == len(figures[part]["models"]["sources"])

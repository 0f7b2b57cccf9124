from mlhw import lab
from mlhw.advisor.question import Question
from mlhw.advisor.remedies import COMBINATION
from mlhw.lab.estimates import advice
from mlhw.report import tables
from tests.made_traces import stand_in_tracer

LARGE = {"model": "gpt2-large", "gpu": "RTX 3060"}


def ask(**question):
    return advice.answer(Question.parse(question), measure=False)


def test_where_no_remedy_fits_alone_the_mildest_combination_is_given_with_its_time():
    found = ask(**LARGE)
    *alone, combined = found.remedies
    assert [remedy.fit for remedy in alone] == ["no"] * 5
    assert (combined.name, combined.change) == (COMBINATION, "8 parts of 4, checkpointing and 8-bit AdamW")
    followed = ask(**LARGE, accumulation=8, checkpointing=True, optimizer="adamw_8bit").focus
    assert (followed.fit, followed.peak_mib, followed.time.job_s) == ("yes", combined.peak_mib, combined.job_s)
    assert tables.remedy_rows(found)[-1]["Job"].endswith(" h") and "combined" in tables.remedies_title(found)


def test_precision_is_kept_where_changes_that_give_the_same_result_are_enough():
    combined = ask(model="gpt2-large", seq_len=1024, gpu="RTX 3060", optimizer="adamw_8bit").remedies[-1]
    assert combined.name == COMBINATION and combined.change.endswith(" and checkpointing") and not combined.catch


def test_a_smaller_model_is_the_last_resort():
    combined = ask(model="gpt2-xl", gpu="GTX 1650").remedies[-1]
    assert combined.fit == "yes" and combined.change.startswith("GPT-2") and "less accurate" in combined.catch


def test_where_nothing_fits_the_row_says_so(tmp_path, monkeypatch):
    stand_in_tracer(monkeypatch, scales=False, batch_size=4096)
    (tmp_path / "train.py").touch()
    combined = lab.advise(script=tmp_path / "train.py", gpu="GTX 1650").remedies[-1]
    assert (combined.name, combined.fit, combined.change) == (COMBINATION, None, "None is sure to fit this card")

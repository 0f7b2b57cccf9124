"""The search against an exhaustive one, which tries every combination in the order of its harshness."""

from itertools import product

import pytest

from mlhw.advisor.language.search import HOST_MIB, Search
from mlhw.predictor.catalog import find_gpu
from mlhw.predictor.language.finetune.prediction import predict_fine_tune
from mlhw.predictor.language.jobs import FineTune
from mlhw.workloads.language.names import language_model

MODEL = language_model("Llama 3.1 8B")
CARD = find_gpu("rtx 3060")
# From the harshest change to the mildest, each with its values from the mildest on.
LADDERS = {
    "optimizer": ("adamw", "adamw_8bit", "paged_adamw_8bit"),
    "kbit_upcast": (True, False),
    "double_quant": (False, True),
    "chunked_loss": (False, True),
    "checkpointing": (False, True),
    "accumulation": (1, 2),
}


@pytest.mark.slow
def test_the_mildest_is_the_first_combination_that_fits():
    job = FineTune(model=MODEL.name, method="qlora", batch_size=2, seq_len=1024)
    jobs = [job.but(**dict(zip(LADDERS, values, strict=True))) for values in product(*LADDERS.values())]
    answers = set()
    for capacity_gib in (7, 7.5, 8, 9, 10, 12, 14, 16, 48):
        gpu = CARD.but(capacity_gib=capacity_gib)
        first = next((each for each in jobs if predict_fine_tune(MODEL, each, gpu).fit == "yes"), None)
        found = Search(MODEL, job, frozenset()).mildest(gpu, offload=False)
        assert (found and found.job) == first, capacity_gib
        answers.add(first)
    assert len(answers) >= 5


def test_offloading_comes_before_a_lighter_method_unless_no_desktop_has_the_ram():
    job = FineTune(model=MODEL.name, method="lora", seq_len=512)
    offloaded = Search(MODEL, job, frozenset()).remedy(CARD)
    assert (offloaded.job.method, offloaded.job.offload) == ("lora", "params+optimizer")
    full = job.but(method="full")
    assert predict_fine_tune(MODEL, full.but(offload="params+optimizer"), CARD).host_mib > HOST_MIB
    lighter = Search(MODEL, full, frozenset()).remedy(CARD)
    assert (lighter.job.method, lighter.job.offload) == ("qlora", "none")


def test_a_part_divides_the_batch_so_that_the_settings_give_that_batch():
    job = FineTune(model=MODEL.name, method="lora", batch_size=21, seq_len=1024, checkpointing=True)
    found = Search(MODEL, job, frozenset({"accumulation"})).settled(find_gpu("L40S")).job
    assert found.parts in (3, 7) and found.parts * found.part_size == 21

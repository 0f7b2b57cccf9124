import pytest

from mlhw.errors import InputError
from mlhw.predictor.catalog import find_gpu
from mlhw.predictor.coefficients import accuracy, coefficients
from mlhw.predictor.language.finetune import step
from mlhw.predictor.language.finetune.coverage import QUANTISED_EXPERTS_NOTE
from mlhw.predictor.language.finetune.prediction import predict_fine_tune
from mlhw.predictor.language.jobs import FineTune
from mlhw.workloads.language.names import language_model
from mlhw.workloads.language.shape import Vision

MIB = 2**20
PARAMETERS = 8_030_261_248  # of Llama 3.1 8B


def predicted(model="Llama 3.1 8B", gpu="A100 SXM4 80 GB", **settings):
    shape = language_model(model) if isinstance(model, str) else model
    return predict_fine_tune(shape, FineTune(model=shape.name, **{"checkpointing": True} | settings), find_gpu(gpu))


def test_full_fine_tuning_holds_a_gradient_and_two_states_for_every_weight():
    found = predicted(method="full")
    assert found.trainable_parameters == PARAMETERS
    assert found.memory.weights_mib == found.memory.gradients_mib == PARAMETERS * 2 / MIB
    assert found.memory.optimizer_mib == PARAMETERS * 4 / MIB


def test_lora_trains_only_its_adapters_in_float32():
    found = predicted(method="lora", lora_rank=8, lora_targets="q_proj+v_proj")
    assert found.trainable_parameters == 32 * 8 * (4096 + 4096 + 4096 + 1024)
    assert found.memory.gradients_mib == found.trainable_parameters * 4 / MIB


def test_qlora_packs_the_layers_and_the_upcast_doubles_the_embedding_and_the_head():
    settings = {"method": "qlora", "lora_rank": 1, "lora_targets": "q_proj"}
    plain = predicted(kbit_upcast=False, **settings).memory.weights_mib
    assert plain == pytest.approx(5750, abs=5)
    assert predicted(kbit_upcast=True, **settings).memory.weights_mib - plain == pytest.approx(2004, abs=1)


@pytest.mark.parametrize("settings", [{"method": "full"}, {"method": "lora", "accumulation": 2}, {"method": "qlora"}])
@pytest.mark.parametrize("checkpointing", [False, True])
def test_three_layers_stand_for_them_all(monkeypatch, settings, checkpointing):
    model = language_model("SmolLM2 135M")
    job = FineTune(model=model.name, batch_size=4, checkpointing=checkpointing, **settings)
    short = step._trace.__wrapped__(model, job)
    monkeypatch.setattr(step, "_TRACED_LAYERS", model.layers + 1)
    whole = step._trace.__wrapped__(model, job)
    assert len(whole.numbers) > 2 * len(short.numbers)
    assert short.peak_bytes == pytest.approx(whole.peak_bytes, rel=0.002)
    for field in ("flops", "moved_bytes"):
        totals = [
            sum(getattr(kernel, field) * calls for kernel, calls in one.kernels.items()) for one in (short, whole)
        ]
        assert totals[0] == pytest.approx(totals[1], rel=0.01)


def test_a_step_takes_six_operations_a_weight_a_token_and_experts_count_only_when_chosen():
    for name in ("Llama 3.1 8B", "Mixtral 8x7B"):
        model = language_model(name)
        kernels = step.trace(model, FineTune(model=name, seq_len=64)).kernels
        flops = sum(kernel.flops * calls for kernel, calls in kernels.items())
        assert flops == pytest.approx(6 * 64 * (model.active_parameters - model.embedding_parameters), rel=0.01)


def test_the_logits_are_the_peak_with_a_large_vocabulary_and_a_chunked_loss_removes_them():
    whole = predicted(method="qlora", seq_len=4096)
    chunked = whole.with_job(chunked_loss=True)
    assert whole.logits_mib == 4 * 4096 * 128_256 * 4 / MIB
    assert chunked.memory.peak_mib < whole.memory.peak_mib - whole.logits_mib / 2
    assert chunked.step.step_ms == pytest.approx(whole.step.step_ms, rel=0.05)


def test_checkpointing_trades_time_for_memory():
    without = predicted(method="lora", seq_len=2048, checkpointing=False)
    checkpointed = without.with_job(checkpointing=True)
    assert checkpointed.memory.activations_mib < without.memory.activations_mib / 4
    assert 1.2 < checkpointed.step.step_ms / without.step.step_ms < 1.6


def test_each_kind_of_sharding_divides_its_own_parts():
    alone, parallel, zero2, zero3 = (
        predicted(method="full", n_gpus=count, sharding=kind).memory
        for count, kind in ((1, "none"), (4, "none"), (4, "zero2"), (4, "zero3"))
    )
    assert (parallel.weights_mib, parallel.optimizer_mib) == (alone.weights_mib, alone.optimizer_mib)
    assert (zero2.weights_mib, zero2.optimizer_mib) == (alone.weights_mib, alone.optimizer_mib / 4)
    assert (zero3.weights_mib, zero3.gradients_mib) == (alone.weights_mib / 4, alone.gradients_mib / 4)


def test_offloading_moves_bytes_to_ram_and_costs_time():
    on_gpu = predicted(method="full", n_gpus=2, sharding="zero3")
    offloaded = on_gpu.with_job(offload="params+optimizer")
    assert (on_gpu.host_mib, offloaded.fixed_mib) == (0, 0)
    assert offloaded.host_mib == pytest.approx(2 * on_gpu.fixed_mib)
    assert offloaded.step.step_ms > 2 * on_gpu.step.step_ms


def test_paged_state_stays_on_a_large_card_and_gives_way_on_a_small_one():
    settings = {"model": "Llama 3.2 3B", "method": "full", "optimizer": "paged_adamw"}
    large, small = predicted(**settings), predicted(gpu="RTX 4090", **settings)
    assert large.host_mib == 0
    assert large.memory.optimizer_mib == pytest.approx(large.trainable_parameters * 8 / MIB)
    assert small.fit == "yes"
    assert small.host_mib + small.memory.optimizer_mib == pytest.approx(large.memory.optimizer_mib)
    assert small.step.bound == "communication"
    assert large.peak_mib("allocated")[0] < large.peak_mib("smi")[0] - large.memory.optimizer_mib


def test_a_sliding_window_shortens_attention():
    model = language_model("Gemma 3 1B")
    sliding, dense = (predicted(m, method="lora", seq_len=32_768) for m in (model, model.but(sliding_layers=0)))
    assert sliding.step.step_ms < 0.8 * dense.step.step_ms


def test_images_add_the_encoders_work_and_its_activations_if_it_is_trained():
    vision = Vision(parameters=303_000_000, width=1024, inner=4096, layers=24, heads=16, patches=577, tokens=576)
    model = language_model("Llama 3.2 1B").but(vision=vision)
    text, pictured = (
        predicted(model, method="full", checkpointing=False, batch_size=8, seq_len=1024, images=n) for n in (0, 1)
    )
    assert pictured.memory.activations_mib > text.memory.activations_mib + 24 * 8 * 577 * 16 * 1024 * 2 / MIB * 0.9
    assert pictured.step.step_ms > 1.05 * text.step.step_ms
    assert "Images take 576 of each sequence's 1,024 tokens." in pictured.step.notes


def test_qlora_of_experts_names_the_stack_that_it_needs():
    assert QUANTISED_EXPERTS_NOTE in predicted("Mixtral 8x7B", method="qlora").memory.notes
    assert QUANTISED_EXPERTS_NOTE not in predicted("Mixtral 8x7B", method="lora").memory.notes


def test_a_target_that_the_model_lacks_is_refused_or_named():
    with pytest.raises(InputError, match=r"no layer qproj .* q_proj, k_proj"):
        predicted(method="lora", lora_targets="qproj")
    assert "vproj is ignored" in predicted(method="lora", lora_targets="q_proj+vproj").memory.notes[0]
    assert "taken as this model's qkv_proj" in predicted("Phi-4", method="lora", lora_targets="q_proj").memory.notes[0]


def test_an_unknown_stack_is_refused():
    with pytest.raises(InputError, match="torchtune"):
        predicted(framework="torchtun")


@pytest.mark.parametrize("left_out", ["models", "gpus"])
def test_the_shipped_fit_meets_its_targets(left_out):
    memory, time = (
        accuracy()[part][left_out]["sources"]["fully specified"] for part in ("finetune_memory", "finetune_time")
    )
    assert memory["median_error"] <= 0.05
    assert memory["p90_error"] <= 0.15
    assert time["median_error"] <= 0.15
    assert 0.72 <= memory["in_range"] <= 0.9
    assert 0.72 <= time["in_range"] <= 0.9
    assert coefficients()["finetune_memory"]["out_of_memory"] == {"rows": 15, "said_to_fit": 0}

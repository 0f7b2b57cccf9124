"""The memory and the speed of running a language model."""

import pytest

from mlhw.errors import InputError
from mlhw.predictor.catalog import find_gpu, gpus_and_macs
from mlhw.predictor.language.generation.engines import ENGINES
from mlhw.predictor.language.generation.formats import formats, reads
from mlhw.predictor.language.generation.prediction import predict_generation
from mlhw.predictor.language.jobs import Generation
from mlhw.workloads.language.names import language_model
from mlhw.workloads.language.shape import Quantised

GIB = 2**30


def run(model="Llama 3.1 8B", gpu="A100 SXM4 80 GB", **settings):
    shape = language_model(model) if isinstance(model, str) else model
    return predict_generation(shape, Generation(model=shape.name, **settings), find_gpu(gpu))


def width(speed):
    return speed.high_per_s / speed.low_per_s


# The sizes of Llama 3 8B that `llama-quantize --help` prints.
@pytest.mark.parametrize(
    ("name", "gib"),
    [
        *{"Q2_K": 2.96, "Q3_K_S": 3.41, "Q3_K_M": 3.74, "Q3_K_L": 4.03, "Q4_0": 4.34, "Q4_1": 4.78}.items(),
        *{"Q4_K_S": 4.37, "Q4_K_M": 4.58, "Q5_0": 5.21, "Q5_1": 5.65, "Q5_K_S": 5.21, "Q5_K_M": 5.33}.items(),
        *{"Q6_K": 6.14, "Q8_0": 7.96}.items(),
    ],
)
def test_gguf_weights_are_the_size_that_llama_cpp_makes_them(name, gib):
    assert run(quantisation=name).setting.weights.total / GIB == pytest.approx(gib, rel=0.01)


def test_only_the_layers_are_quantised_outside_gguf():
    ends, layers = 2 * 128_256 * 4096, 32 * (2 * 4096 * 4096 + 2 * 4096 * 1024 + 3 * 4096 * 14_336)
    found = run(engine="transformers", quantisation="nf4")
    assert found.setting.weights.total == pytest.approx(2 * ends + layers * (1 / 2 + 4 / 64), rel=1e-3)


def test_rows_that_do_not_fill_a_block_take_a_larger_type():
    narrow = "Qwen2.5 0.5B"  # 896 wide
    assert (
        run(narrow, quantisation="Q4_K_M").setting.weights.total
        > 1.1 * run(narrow, quantisation="Q4_0").setting.weights.total
    )


def test_published_weights_set_the_format_and_its_group():
    stored = language_model("Llama 3.1 8B").but(quantised=Quantised(scheme="gptq", bits=4, group_size=32))
    found = run(stored, engine="vllm")
    assert found.quantisation == "GPTQ-Int4"
    usual = run(engine="vllm", quantisation="gptq")
    assert found.setting.weights.common / usual.setting.weights.common == pytest.approx(4.625 / 4.15625, rel=1e-3)
    assert "published in GPTQ-Int4. This is for a copy in Q4_K_M" in run(stored).notes[0]


def test_the_cache_holds_only_the_key_value_heads():
    assert run(seq_len=7168, new_tokens=1024, batch_size=3).memory.cache_mib == 3 * 1024


def test_a_sliding_layers_cache_stops_growing():
    model = language_model("Gemma 3 4B")
    short, long = (run(model, seq_len=tokens, images=0).memory.cache_mib for tokens in (8192, 16_384))
    assert long - short == (34 - 29) * 8192 * 2 * 4 * 256 * 2 / 2**20


def test_images_take_cache_and_delay_the_first_token():
    without, two = run("Gemma 3 4B", images=0), run("Gemma 3 4B", images=2)
    as_text = run("Gemma 3 4B", images=0, seq_len=512 + 2 * 256)
    assert without.memory.cache_mib < two.memory.cache_mib == as_text.memory.cache_mib
    assert two.first_token.seconds > 1.2 * as_text.first_token.seconds


def test_experts_are_all_stored_and_few_are_read():
    mixed, dense = run("Qwen3 30B A3B", "RTX 3090"), run("Qwen3 32B", "RTX 3090")
    assert mixed.memory.weights_mib == pytest.approx(dense.memory.weights_mib, rel=0.1)
    assert mixed.generated.per_s > 2.5 * dense.generated.per_s
    gains = [each.with_job(batch_size=16).generated.per_s / each.generated.per_s for each in (mixed, dense)]
    assert gains[0] < 0.7 * gains[1]  # more sequences read more experts


@pytest.mark.parametrize("engine", ENGINES, ids=lambda engine: engine.name)
def test_the_longest_context_fits_and_one_token_more_does_not(engine):
    found = run(gpu="RTX 3060 12 GB", engine=engine.name, quantisation="4-bit", batch_size=2)
    prompt = found.longest_context - found.job.new_tokens
    assert [found.with_job(seq_len=tokens).fit for tokens in (prompt, prompt + 1)] == ["yes", "tight"]


def test_the_longest_context_is_within_the_models_own_and_0_without_room():
    assert run().longest_context == 131_072
    assert run(gpu="RTX 3070", quantisation="F16").longest_context == 0


def test_more_gpus_share_the_memory_and_speed_up_only_vllm():
    for engine, is_faster in (("llama.cpp", False), ("vllm", True)):
        one, four = (run("Llama 3.1 70B", engine=engine, n_gpus=count) for count in (1, 4))
        assert four.memory.weights_mib == pytest.approx(one.memory.weights_mib / 4, rel=0.05)
        assert (four.generated.per_s > one.generated.per_s) == is_faster


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"batch_size": 8}, "several sequences at once"),
        ({"quantisation": "Q2_K"}, "llama.cpp with Q2_K weights"),
        ({"seq_len": 60_000}, "a context of over"),
        ({"gpu": "B200"}, "llama.cpp on Blackwell data-centre GPUs"),
    ],
)
def test_what_no_reading_covers_is_said_and_widens_the_range(settings, says):
    covered, found = run(), run(**settings)
    assert "no published reading" not in " ".join(covered.notes)
    assert says in " ".join(found.notes)
    assert width(found.generated) > width(covered.generated)


def test_the_prompt_rate_of_vllm_is_marked_as_unmeasured():
    found = run(engine="vllm")
    assert "the prompt rate of vLLM" in " ".join(found.notes)
    assert width(found.prompt) > width(run().prompt)


@pytest.mark.parametrize("engine", ["llama.cpp-cuda", "llama_cpp", "Ollama", "LM Studio"])
def test_other_names_for_llama_cpp(engine):
    assert run(engine=engine).generated == run().generated


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"engine": "tgi"}, "Unknown engine 'tgi'. Choose llama.cpp"),
        ({"quantisation": "Q4_K_X"}, "Did you mean Q4_K_"),
        ({"quantisation": "AWQ"}, "not a format for llama.cpp. Use the engine vllm"),
        ({"quantisation": "Q8_0", "engine": "vllm"}, "not a format for vLLM"),
        ({"quantisation": "MXFP4"}, "is for experts"),
        ({"engine": "vllm", "gpu": "M2 Max"}, "vLLM does not run"),
        ({"engine": "vllm", "gpu": "V100 SXM2 32 GB", "quantisation": "awq"}, "too old for AWQ"),
        ({"engine": "llama.cpp-metal"}, "does not run a metal build"),
        ({"gpu": "M2 Max", "n_gpus": 2}, "only one"),
        ({"gpu": "Radeon 780M"}, "integrated"),
        ({"n_gpus": 9}, "1 to 8 GPUs"),
    ],
)
def test_what_cannot_run_is_refused_with_the_way_out(settings, says):
    with pytest.raises(InputError, match=says):
        run(**settings)


def test_no_gpu_in_any_format_reads_faster_than_its_bandwidth():
    for engine in ENGINES:
        for form in (form for form in formats().values() if reads(engine, form) and not form.experts_only):
            setting = run(engine=engine.name, quantisation=form.name).setting
            for gpu in (gpu for gpu in gpus_and_macs()[::7] if not setting.refusal(gpu)):
                per_s = predict_generation(setting.model, setting.job, gpu).generated.per_s
                assert 0 < per_s * (setting.weights.common + setting.weights.head) < gpu.bandwidth_gb_s * 1e9

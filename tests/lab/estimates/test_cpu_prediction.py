"""The CPU's prediction follows the kernels that a CPU really runs. benchmarks/cpu_prediction.py judges its error."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.cpu_prediction import cases_of
from mlhw.engine.capture import attention, idle_weights, joined_calls, kernels, pooled_convolution, products, taps
from mlhw.engine.capture.c_code import native
from mlhw.engine.capture.c_code.program import VALUES_FOR_THREADS
from mlhw.engine.trace.step import build_weightless, profile_module
from mlhw.engine.tuning.trials import TINY_STEP_FLOPS
from mlhw.lab.estimates import profiles
from mlhw.predictor.cpu import loads, tuned
from mlhw.predictor.job import Job, Variant
from mlhw.predictor.profiles import CpuRates, Op
from mlhw.predictor.timing.cpu_step import best_cpu_step
from scripts.ship_profiles import shipped_jobs

RATES = CpuRates(**json.loads(Path(__file__).with_name("epyc_rates.json").read_bytes()))
TUNED = {"replay": "auto", "fused_optimizer": True, "memory_format": "auto"}
MNIST = Job(model="smallcnn", input_shape=(1, 28, 28), n_classes=10, batch_size=64)
RESNET = MNIST.but(model="torchvision:resnet18", input_shape=(3, 32, 32))


def traced(factory, *shape):
    return profile_module("test", build_weightless(factory), shape, takes_tokens=False)


def step_s(profile, job, rates=RATES):
    return best_cpu_step(profile, job, rates).time.seconds


def depends_on(kind, profile, job):
    dearer = {**RATES.costs_s, kind: [2 * cost for cost in RATES.costs_s[kind]]}
    return step_s(profile, job, replace(RATES, costs_s=dearer)) > step_s(profile, job)


class Recurrent(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.layer = kind(24, 64, batch_first=True, **options)

    def forward(self, x):
        return self.layer(x)[0][:, -1]


def test_no_held_out_model_is_tuned_on():
    held_out, tuning = ({case.model for case in cases_of(name)} for name in ("held-out", "tuning"))
    assert len(held_out) >= 20 and held_out.isdisjoint(tuning)


def test_the_probe_prices_every_operator_of_every_shipped_model():
    for job in shipped_jobs():
        for variant in (Variant(), Variant(training=False), Variant(eager_attention=True)):
            for op in profiles.profile_for(job).pass_for(variant).ops:
                for channels_last in (False, True):
                    calls = loads.loads_of(op, 4, 8, channels_last=channels_last)
                    assert all(load.kind in RATES.costs_s and min(load.amounts) >= 0 for load, _ in calls), op


@pytest.mark.parametrize("name", ["avg_pool1d", "native_group_norm", "max_pool3d_with_indices", "native_batch_norm"])
@pytest.mark.parametrize("dims", [(), (-1,), (-1, 8), (-1, 8, 4), (-1, 8, 4, 4, 4)])
def test_an_operator_of_any_shape_has_a_price(name, dims):
    for op in (
        Op(name, False, False, True, dims, 0, 4096, 1),
        Op(f"{name}_backward", True, True, False, dims, 8, 0, 1),
    ):
        assert all(load.kind in RATES.costs_s for load, _ in loads.loads_of(op, 2, 16, channels_last=True))


@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
@pytest.mark.parametrize(
    ("inputs", "groups", "size"), [(3, 1, 3), (24, 1, 1), (24, 1, 3), (24, 4, 3), (24, 24, 3), (24, 24, 7)]
)
def test_a_step_is_predicted_for_every_kind_of_convolution_under_both_presets(kind, inputs, groups, size):
    def network():
        return nn.Sequential(kind(inputs, 24, size, groups=groups), nn.AdaptiveAvgPool2d(1), nn.Flatten())

    profile, job = traced(network, inputs, 8, 8), Job(model="test")
    assert 0 < step_s(profile, job.but(**TUNED)) <= step_s(profile, job)


@pytest.mark.parametrize("kind", [nn.GRU, nn.RNN])
@pytest.mark.parametrize("options", [{}, {"num_layers": 2}, {"num_layers": 2, "bidirectional": True}])
def test_an_unfused_recurrent_layer_has_the_arithmetic_that_torch_counts(kind, options):
    with FlopCounterMode(display=False) as counter:
        Recurrent(kind, **options)(torch.zeros(8, 10, 24))
    ops = traced(lambda: Recurrent(kind, **options), 10, 24).pass_for(Variant(training=False)).ops
    calls = [call for op in ops for call in loads.loads_of(op, 8, 16, channels_last=False)]
    assert sum(load.flops * count for load, count in calls) == pytest.approx(counter.get_total_flops(), rel=0.03)


def test_only_an_lstm_is_one_fused_kernel():
    job = Job(model="test")
    assert depends_on("lstm", traced(lambda: Recurrent(nn.LSTM), 10, 24), job)
    assert not depends_on("lstm", traced(lambda: Recurrent(nn.GRU), 10, 24), job)


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_attention_with_dropout_is_not_fused(dropout):
    def model():
        return nn.Sequential(
            nn.TransformerEncoderLayer(32, 4, 64, dropout, batch_first=True), nn.Dropout(), nn.Flatten()
        )

    assert depends_on("attention", traced(model, 16, 32), Job(model="test")) == (dropout == 0)


def test_the_tuned_presets_c_kernels_count_only_with_a_compiler_and_where_they_suit():
    def gain(job):
        profile, job = profiles.profile_for(job), job.but(**TUNED)
        return step_s(profile, job, replace(RATES, has_compiler=False)) / step_s(profile, job)

    assert gain(MNIST) > 1.5
    assert gain(MNIST.but(model="mlp", input_shape=(1, 8, 8))) > 1.5
    assert gain(RESNET) > 1.1
    assert not list(tuned.pooled_convolutions(profiles.profile_for(RESNET).pass_for(RESNET.variant).ops, 64))


def test_resnets_idle_weights_are_those_of_its_last_stage():
    ops = profiles.profile_for(RESNET).pass_for(RESNET.variant).ops
    assert tuned.idle_weights(ops, 64) == 3 * 512 * 512 * 8 + 256 * 512 * 5


@pytest.mark.parametrize(("side", "stride"), [(1, 1), (2, 1), (2, 2), (7, 1), (8, 2)])
def test_a_convolution_by_taps_has_the_engines_count_of_products(side, stride):
    plans = taps.plans_for((1, 16, side, side), (16, 16, 3, 3), [stride], [1])
    assert tuned._meetings(3, side, plans.output_shape[-1]) ** 2 == len(plans.output._terms)


def test_the_limits_of_the_tuned_presets_kernels_are_the_engines():
    assert (tuned._WORTH_TIMING, tuned._SMALL_MAP_PLACES) == (products.WORTH_TIMING, kernels._SMALL_MAP_PLACES)
    assert (tuned._WORTH_COMPILING, tuned._MAX_WEIGHTS) == (native._WORTH_COMPILING, native._MAX_WEIGHTS)
    assert (tuned._MAX_AREA, tuned._CHANNEL_MULTIPLE) == (native._MAX_KERNEL**2, pooled_convolution._CHANNEL_MULTIPLE)
    assert (tuned._TAP_PLACES, tuned._TAP_CHANNELS) == (taps._MOST_PLACES, taps._FEWEST_CHANNELS)
    assert (tuned._FEWEST_IDLE, tuned._KEYS_A_WIDTH) == (idle_weights._FEWEST_IDLE, attention._MOST_KEYS_A_WIDTH)
    assert (tuned._TINY_STEP_FLOPS, tuned._MOST_JOINED_CALLS) == (TINY_STEP_FLOPS, joined_calls._MOST_CALLS)
    assert tuned._MOST_JOINED_VALUES == VALUES_FOR_THREADS


def test_only_a_replay_takes_onednns_products_and_only_where_torch_has_them():
    job = Job(model="transformer", input_shape=(64,), n_classes=4, batch_size=64)
    profile, rates = profiles.profile_for(job), replace(RATES, has_compiler=False)
    without = replace(rates, costs_s={kind: costs for kind, costs in RATES.costs_s.items() if kind != tuned.ONEDNN})
    assert step_s(profile, job.but(**TUNED), without) > step_s(profile, job.but(**TUNED), rates)
    assert step_s(profile, job, without) == step_s(profile, job, rates)


def test_a_model_that_asks_about_its_values_is_not_expected_to_be_replayed():
    class Asks(nn.Linear):
        def forward(self, x):
            return super().forward(x if x.isfinite().all() else x.nan_to_num())

    asks, plain = traced(lambda: Asks(8, 4), 8), traced(lambda: nn.Linear(8, 4), 8)
    job = Job(model="test", **TUNED)
    assert best_cpu_step(plain, job, RATES).replayed and not best_cpu_step(asks, job, RATES).replayed
    assert best_cpu_step(asks, job.but(replay="on"), RATES).replayed


def test_a_plain_loop_pays_for_fresh_pages_and_the_tuned_one_does_not():
    profile, free_pages = profiles.profile_for(MNIST), replace(RATES, fresh_byte_s=0)
    assert step_s(profile, MNIST) > step_s(profile, MNIST, free_pages)
    assert step_s(profile, MNIST.but(**TUNED)) == step_s(profile, MNIST.but(**TUNED), free_pages)


def test_less_work_takes_less_time():
    job = Job(model="torchvision:resnet50", batch_size=16)
    changes = [{"training": False}, {"optimizer": "sgd"}, {}, {"checkpointing": True}, {"batch_size": 32}]
    times = [step_s(profiles.profile_for(job), job.but(**change)) for change in changes]
    assert times == sorted(set(times))

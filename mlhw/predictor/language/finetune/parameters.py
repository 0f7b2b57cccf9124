"""Which of a model's parameters a fine-tune quantises, adapts and trains, and the size of each."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from mlhw.errors import InputError
from mlhw.predictor.language.finetune.stacks import libraries_of, stack_of
from mlhw.predictor.language.finetune.tape import FLOAT, HALF
from mlhw.predictor.language.jobs import ALL_LINEAR, FineTune
from mlhw.workloads.language.shape import LanguageModel, Linear, Role

# bitsandbytes keeps a float32 scale for each 64 weights or, with double quantisation, a byte and a share of a float32.
_NF4_BYTES, _NF4_DOUBLE_BYTES = 0.5 + 4 / 64, 0.5 + 1 / 64 + 4 / (64 * 256)
_TRAINABLE_SCHEMES = ("int8", "gptq", "awq")  # besides nf4. transformers unpacks the others to 16 bits for training
_BARE_EXPERTS = ("gpt_oss",)  # families whose experts were never modules, so that peft's targets do not reach them
# People name Llama's layers for any model, and Mixtral's experts as they were once named.
# In one that joins them, the joined matrix is meant.
_USUAL_NAMES: dict[str, tuple[Role, ...]] = {
    "q_proj": ("q", "qkv"), "k_proj": ("k", "qkv"), "v_proj": ("v", "qkv"), "o_proj": ("o",),
    "gate_proj": ("gate", "gate_up"), "up_proj": ("up", "gate_up"), "down_proj": ("down",), "lm_head": ("head",),
    "w1": ("gate", "gate_up"), "w3": ("up", "gate_up"), "w2": ("down",),
}  # fmt: skip


class Parameters:
    """A model's parameters under a job's method, precision and stack. Widths are in bytes."""

    def __init__(self, model: LanguageModel, job: FineTune) -> None:
        self.model, self.job, self.stack = model, job, stack_of(job.framework)
        self.libraries = libraries_of(job)
        self.full = job.method == "full"
        self.packed_bytes = _packed_bytes(model, job)  # a quantised weight with its share of the scales, or 0
        is_float32 = job.precision in ("fp32", "tf32")
        self.compute_width = FLOAT if is_float32 else HALF
        self.autocast = job.autocast or (self.stack.autocast and bool(self.packed_bytes) and not is_float32)
        if self.packed_bytes:
            # FSDP needs one dtype throughout, so nothing is cast there.
            is_cast = job.kbit_upcast and job.sharding != "zero3" and self.stack.float32_adapters
            self.width = FLOAT if is_float32 or (is_cast and _is_bitsandbytes(model)) else HALF
        else:
            self.width = HALF if job.half_weights else FLOAT
        is_widened = self.stack.float32_adapters and self.libraries.float32_adapters
        self.adapter_width = FLOAT if is_widened else self.width
        self.tied = model.tied and not self.stack.own_head
        # Otherwise each expert is a module of its own, which Python runs in its turn. Only so can it be quantised.
        self.grouped_experts = bool(model.experts) and self.libraries.transformers_5 and not self.packed_bytes
        self.bare_experts = model.family in _BARE_EXPERTS
        is_split = model.experts and not (self.grouped_experts or self.bare_experts)
        self.feed_forward = _split(model.feed_forward) if is_split else model.feed_forward
        self.notes: list[str] = []
        self.adapted = frozenset(() if self.full else self._targets())

    def matrices(self) -> Iterator[tuple[Linear, int]]:
        """Each of the layers' matrices, and how many of it one layer has."""
        experts = self.model.experts
        yield from ((linear, 1) for linear in self.model.attention)
        yield from ((linear, experts.count if experts else 1) for linear in self.feed_forward)
        if experts:
            yield from ((linear, 1) for linear in (experts.router, *experts.shared))

    def is_quantised(self, linear: Linear) -> bool:
        return bool(self.packed_bytes) and linear.role != "router" and (linear.role != "head" or self.stack.own_head)

    def rank_of(self, linear: Linear) -> int:
        """Where transformers has joined two matrices of the experts, peft gives the one both their ranks."""
        is_joined = self.grouped_experts and linear.role == "gate_up" and linear in self.feed_forward
        return self.job.lora_rank * (2 if is_joined else 1)

    def stored_bytes(self, linear: Linear) -> float:
        weights = linear.inputs * linear.outputs
        each = self.packed_bytes if self.is_quantised(linear) else self.width
        return weights * each + (linear.parameters - weights) * self.width

    @property
    def trained_width(self) -> int:
        return self.width if self.full else self.adapter_width

    @cached_property
    def trained(self) -> Counter[int]:
        """How many trained tensors there are of each number of elements."""
        model, sizes = self.model, Counter[int]()
        for linear, copies in (*((linear, n * model.layers) for linear, n in self.matrices()), (model.head, 1)):
            if linear in self.adapted:
                sizes[linear.inputs * self.rank_of(linear)] += copies
                sizes[linear.outputs * self.rank_of(linear)] += copies
            elif self.full and not (linear.role == "head" and self.tied):
                sizes[linear.parameters] += copies
        if self.full:
            sizes[model.embedding_parameters] += 1
            sizes[model.width] += model.norm_parameters // model.width
            sizes[model.norm_parameters % model.width] += 1
            if model.vision:
                matrix = model.vision.width**2
                sizes[matrix] += model.vision.parameters // matrix
                sizes[model.vision.parameters % matrix] += 1
        del sizes[0]
        return sizes

    @cached_property
    def trainable_parameters(self) -> int:
        return sum(size * copies for size, copies in self.trained.items())

    @cached_property
    def trained_bytes(self) -> float:
        return self.trainable_parameters * self.trained_width

    @cached_property
    def layer_bytes(self) -> float:
        """One layer's matrices, without adapters."""
        return sum(self.stored_bytes(linear) * copies for linear, copies in self.matrices())

    @cached_property
    def outer_bytes(self) -> float:
        """What lies outside the layers' matrices: the embedding, the head, the norms and any image encoder."""
        model = self.model
        elements = model.embedding_parameters + model.norm_parameters + (model.vision.parameters if model.vision else 0)
        return elements * self.width + (
            model.head_parameters * self.width if self.tied else self.stored_bytes(model.head)
        )

    @cached_property
    def weights_bytes(self) -> float:
        return self.model.layers * self.layer_bytes + self.outer_bytes + (0 if self.full else self.trained_bytes)

    def _targets(self) -> set[Linear]:
        linears = [*(linear for linear, _ in self.matrices()), self.model.head]
        if self.model.experts and self.bare_experts:
            linears = [linear for linear in linears if linear not in (*self.feed_forward, self.model.experts.router)]
        found: set[Linear] = set()
        absent = []
        for target in re.findall(r"[^+,\s]+", self.job.lora_targets):
            if target.lower().replace("_", "-") == ALL_LINEAR:
                found |= {linear for linear in linears if linear.role != "head"}
            elif named := {linear for linear in linears if linear.name == target.rpartition(".")[2]}:
                found |= named
            elif alike := {linear for linear in linears if linear.role in _USUAL_NAMES.get(target, ())}:
                found |= alike
                self.notes.append(f"The LoRA target {target} is taken as this model's {min(alike).name}.")
            else:
                absent.append(target[:40])
        names = ", ".join(dict.fromkeys(linear.name for linear in linears))
        if not found:
            raise InputError(
                f"{self.model.title} has no layer {' or '.join(absent) or 'with an empty name'} for LoRA to adapt. "
                f"Give {ALL_LINEAR}, or some of these joined by +: {names}."
            )
        if absent:
            self.notes.append(f"The LoRA target {', '.join(absent)} is ignored: the model's matrices are {names}.")
        return found


def _split(linears: tuple[Linear, ...]) -> tuple[Linear, ...]:
    """An expert's matrices, with its gate and its way up apart."""
    first, *rest = linears
    if first.role != "gate_up":
        return linears
    half = first._replace(outputs=first.outputs // 2)
    return half._replace(role="gate", name="gate_proj"), half._replace(role="up", name="up_proj"), *rest


def _is_bitsandbytes(model: LanguageModel) -> bool:
    return not (model.quantised and model.quantised.scheme in ("gptq", "awq"))


def _packed_bytes(model: LanguageModel, job: FineTune) -> float:
    stored = model.quantised
    if job.method == "full":
        return 0
    if stored and stored.scheme in _TRAINABLE_SCHEMES:
        # A 16-bit scale and a zero point for each group. int8 has one scale for a whole row.
        has_groups = stored.group_size is not None and stored.group_size > 0
        return stored.bits / 8 + ((2 + stored.bits / 8) / (stored.group_size or 1) if has_groups else 0)
    if stored and stored.scheme == "nf4":
        return _NF4_DOUBLE_BYTES if stored.double_quant or job.double_quant else _NF4_BYTES
    if job.method == "qlora":
        return _NF4_DOUBLE_BYTES if job.double_quant else _NF4_BYTES
    return 0

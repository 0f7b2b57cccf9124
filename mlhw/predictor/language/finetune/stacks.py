"""How a training stack departs from transformers with peft, from the words of a job's `framework`."""

import re
from functools import cache
from typing import NamedTuple

from mlhw.errors import unknown
from mlhw.predictor.job import UNSTATED, Job


class Stack(NamedTuple):
    kind: str = "transformers"  # whose layers run, which selects the fitted factors
    float32_adapters: bool = True  # as peft makes them. Otherwise they have the base's width
    adapter_dropout: bool = False
    autocast: bool = False  # it trains a quantised base under autocast, whatever the precision
    repeats_keys: bool = False  # it copies the keys and values for each head, even for a fused kernel
    holds_logits: bool = True  # the loop keeps the model's output through the backward pass
    kept_logit_bytes: int = 0  # for each logit, that its chunked loss still holds
    own_head: bool = False  # the head is never tied, and QLoRA quantises it
    fused_layers: bool = False  # norms, activations and the loss are each one kernel
    fused_optimizer: bool = False
    master_weights: bool = False  # the optimizer has a float32 copy of 16-bit weights, and float32 state


# From each project's source. A word that changes nothing is known all the same.
_WORDS: dict[str, dict[str, object]] = {
    "transformers": {},
    "peft": {},
    "accelerate": {},
    "bitsandbytes": {},
    "fsdp": {},
    "trainer": {"holds_logits": False, "fused_optimizer": True},
    "trl": {"autocast": True},
    "deepspeed": {"master_weights": True, "fused_optimizer": True},
    "torchtune": {
        "kind": "torchtune", "float32_adapters": False, "holds_logits": False, "kept_logit_bytes": 2,
        "fused_optimizer": True,
    },
    "litgpt": {
        "kind": "litgpt", "float32_adapters": False, "adapter_dropout": True, "repeats_keys": True,
        "kept_logit_bytes": 4, "own_head": True,
    },
    "composer": {"kind": "composer", "fused_layers": True},
}  # fmt: skip


class Libraries(NamedTuple):
    """What has changed in transformers, peft and bitsandbytes. Those of the day of the job's torch are taken."""

    packed_saves_input: bool  # before bitsandbytes 0.43.2, a 4-bit layer kept its input for no purpose
    float32_adapters: bool  # from peft 0.12, whatever the base's width
    shared_loss: bool  # from transformers 4.46, every model's loss is in float32, and not only the Llama lineage's
    transformers_5: bool  # it computes all experts in one grouped product, and has PyTorch's newer checkpointing


def libraries_of(job: Job) -> Libraries:
    if job.torch_version in (None, UNSTATED):
        return Libraries(packed_saves_input=False, float32_adapters=True, shared_loss=True, transformers_5=True)
    release = job.torch_release
    return Libraries(release < (2, 4), release >= (2, 4), release >= (2, 5), release >= (2, 10))


@cache
def stack_of(framework: str | None) -> Stack:
    """The stack that a name such as transformers+trl+fsdp means. Raises `InputError` for a word that is unknown."""
    stack = Stack()
    for word in re.findall(r"[^+,\s]+", (framework or "").lower()):
        if word not in _WORDS:
            raise unknown("framework", word, _WORDS)
        stack = stack._replace(**_WORDS[word])  # type: ignore[arg-type]
    return stack

"""The GPUs that mlhw knows, and how a typed name or a driver's name finds one."""

from mlhw.predictor.catalog.apple import assumed_of_chip, name_of_mac
from mlhw.predictor.catalog.cards import MARKET_TEXT, TORCH_TEXT, GpuSpec, gpus, read_table
from mlhw.predictor.catalog.lookup import (
    card_at,
    find_gpu,
    gpu_of_card,
    gpu_of_mac,
    gpu_of_run,
    gpus_and_macs,
    match_gpu,
)
from mlhw.predictor.catalog.slices import slice_text

__all__ = [
    "MARKET_TEXT", "TORCH_TEXT", "GpuSpec", "assumed_of_chip", "card_at", "find_gpu", "gpu_of_card", "gpu_of_mac",
    "gpu_of_run", "gpus", "gpus_and_macs", "match_gpu", "name_of_mac", "read_table", "slice_text",
]  # fmt: skip

"""What pages call the values that specs and the store keep short."""

from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import streamlit as st

from mlhw.workloads.titles import UNKNOWN_DEVICE, device_title

PRESETS = {"reference": "Reference", "tuned": "Tuned"}
PRECISIONS = {
    "fp32": "float32",
    "tf32": "TF32",
    "amp": "Mixed, the device's own",
    "amp_fp16": "Mixed float16",
    "amp_bf16": "Mixed bfloat16",
}
OPTIMIZERS = {"adam": "Adam", "adamw": "AdamW", "sgd": "SGD", "sgd_momentum": "SGD with momentum"}


def device(device_id: str, name: str | None = None) -> str:
    """Two cards of one model differ only by their number, so it stays."""
    if name == UNKNOWN_DEVICE:
        return name
    if device_id == "cpu" or not name:
        return device_title(device_id)
    return name if device_id == "mps" else f"{name} ({device_title(device_id)})"


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def time_zone() -> ZoneInfo:
    """The visitor's, which need not be the server's."""
    try:
        return ZoneInfo(st.context.timezone or "UTC")
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo("UTC")


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone(time_zone()):%d %b %Y, %H:%M}".lstrip("0")

"""How pages write the names of presets, precisions, optimizers and devices, and dates."""

from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import streamlit as st

from mlhw.workloads import titles

PRESETS = {"reference": "Reference", "tuned": "Tuned"}
PRECISIONS = {
    "fp32": "float32",
    "tf32": "TF32",
    "amp": "Mixed, the device's own",
    "amp_fp16": "Mixed float16",
    "amp_bf16": "Mixed bfloat16",
}
FOUND_PRECISIONS = {**PRECISIONS, "bf16": "bfloat16 weights", "fp16": "float16 weights"}  # in a user's script
OPTIMIZERS = {"adam": "Adam", "adamw": "AdamW", "sgd": "SGD", "sgd_momentum": "SGD with momentum"}


def device(device_id: str, name: str | None = None) -> str:
    """A device's title. A card keeps its number, by which alone two of one model differ."""
    if name == titles.UNKNOWN_DEVICE:
        return name
    if device_id == "cpu" or not name:
        return titles.device_title(device_id)
    return name if device_id == "mps" else f"{name} ({titles.device_title(device_id)})"


def joined(separator: str, *parts: str | None) -> str:
    """Join the parts, leaving out the empty ones."""
    return separator.join(part for part in parts if part)


def time_zone() -> ZoneInfo:
    """The visitor's time zone, which need not be the server's."""
    try:
        return ZoneInfo(st.context.timezone or "UTC")
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo("UTC")


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone(time_zone()):%d %b %Y, %H:%M}".lstrip("0")

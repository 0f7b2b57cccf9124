"""The predictor's overlap of host and device, with the derivative that a fit needs."""

import numpy as np

from mlhw.predictor.timing.step import overlapped_s
from scripts.fitting.tables import Floats, Mask


def overlap_and_slopes(host_s: Floats, device_s: Floats, is_host: Mask, power: float) -> tuple[Floats, Floats]:
    """Each row's overlapped time, and its derivative by the seconds of each term. `is_host` marks the host's terms."""
    busy_s = overlapped_s(host_s, device_s, power)
    return busy_s, (np.where(is_host, host_s[:, None], device_s[:, None]) / busy_s[:, None]) ** (power - 1)

"""The chart of a job's expected time on this CPU and on a few GPUs."""

from collections.abc import Mapping

from mlhw.advisor.answers import CpuAnswer, Timing
from mlhw.predictor.catalog import find_gpu
from mlhw.report.charts.chart import Bar, Chart, time_unit
from mlhw.report.charts.colours import device_colour
from mlhw.units import counted, duration


def job_times(cpu: CpuAnswer | None, by_gpu: Mapping[str, Timing], epochs: int) -> Chart:
    """A bar for the CPU, if it has been timed, and one for each catalogue GPU in `by_gpu`."""
    timings = [("This CPU", "cpu", cpu.time)] if cpu else []
    timings += [(find_gpu(name).title, "cuda:0", timing) for name, timing in by_gpu.items()]
    unit_s, unit = time_unit(timing.job_high_s for _, _, timing in timings)
    bars = tuple(
        Bar(
            row=f"{name}, {timing.provenance}",
            value=timing.job_s / unit_s,
            low=timing.job_low_s / unit_s,
            high=timing.job_high_s / unit_s,
            colour=device_colour(device),
            provenance=timing.provenance,
            text=duration(timing.job_s, 2),
        )
        for name, device, timing in timings
    )
    return Chart(f"Training time for {counted(epochs, 'epoch')}", f"Time ({unit})", bars=bars)

"""What the catalogue and the price list add to a run: its device's peak rate, power and rent."""

from mlhw.advisor.prices import load_prices
from mlhw.analysis.costs import Datasheet
from mlhw.lab.runs import published
from mlhw.predictor.catalog import GpuSpec, gpu_of_run
from mlhw.results import Run

# A server thread at full load: Cloud Carbon Footprint, Methodology, Appendix I (the AWS average, from SPECpower).
# The note under the table of energy, in data/phrases/tables.toml, states this figure.
CPU_W_PER_THREAD = 3.5


def datasheet(run: Run) -> Datasheet:
    prices = load_prices()
    usd_per_kwh, cards = prices.running.usd_per_kwh, run.processes
    if run.spec.device == "cpu":
        threads = run.setup.threads if run.setup and "threads" not in run.unstated else None
        if threads and run.setup and isinstance(fewer := run.setup.options.get("step_threads"), int):
            threads = fewer
        power_w = CPU_W_PER_THREAD * threads * cards if threads else None
        return Datasheet(rated_power_w=power_w, usd_per_kwh=usd_per_kwh)
    gpu = gpu_of_run(run)
    if gpu is None:
        return Datasheet(usd_per_kwh=usd_per_kwh)
    offers = [one for one in prices.rentals if one.gpu == gpu.name and one.min_gpus <= cards and not one.marketplace]
    rent = min((one.usd_per_hour for one in offers if one.usd_per_hour), default=None)
    tflops = _peak_tflops(gpu, (run.setup.precision if run.setup else None) or run.spec.precision)
    return Datasheet(
        peak_flops_per_s=tflops * 1e12 * cards if tflops else None,
        rated_power_w=gpu.tdp_w * cards if gpu.tdp_w else None,
        usd_per_hour=rent * cards if rent else None,
        usd_per_kwh=usd_per_kwh,
        assumed_flops_per_epoch=published.assumed_flops_per_epoch(run),
    )


def _peak_tflops(gpu: GpuSpec, precision: str) -> float | None:
    if precision == "fp32":
        return gpu.fp32_tflops
    if precision == "tf32":
        return gpu.tf32_tensor_tflops or gpu.fp32_tflops
    return gpu.bf16_tensor_tflops if "bf16" in precision else gpu.fp16_tensor_tflops

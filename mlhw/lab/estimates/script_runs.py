"""What a measured run of a script says of the device that it ran on, for the advisor."""

import math

from mlhw.advisor.answers import Timing, timing_from_epoch
from mlhw.advisor.question import Workload
from mlhw.advisor.script_work import own_job
from mlhw.lab.estimates.earlier_runs import is_sound
from mlhw.predictor.calibration import Observation
from mlhw.predictor.catalog import gpu_of_run
from mlhw.predictor.prediction import predict
from mlhw.predictor.profiles import ModelProfile
from mlhw.results import Machine, Run, ScriptSteps
from mlhw.time_range import TimeRange

_MOST_INPUT_SHARE = 0.5  # of a GPU's step, above which it says little of the GPU


def time_on_this_cpu(run: Run, profile: ModelProfile, work: Workload, machine: Machine) -> Timing | None:
    """The work at the run's measured step, if that was this step on this CPU."""
    steps = _steps_as_traced(run, profile)
    if steps is None or steps.device != "cpu" or work.job != own_job(profile, run) or run.machine is None:
        return None
    if (run.machine.name, run.machine.cpu_model) != (machine.name, machine.cpu_model):
        return None
    epoch = TimeRange.of_measurements([steps.step_s]) * math.ceil(work.samples / work.job.batch_size)
    fields = {"step_ms": 1000 * steps.step_s, "accumulation": work.job.parts, "bound": None}
    return timing_from_epoch(epoch, work, provenance="measured", **fields)


def observations_of(run: Run, profile: ModelProfile, work: Workload) -> list[Observation]:
    """The run beside its prediction, without the wait for input, if it was on a GPU of the catalogue."""
    steps, gpu = _steps_as_traced(run, profile), gpu_of_run(run)
    if steps is None or gpu is None or steps.shares is None or steps.shares.input > _MOST_INPUT_SHARE:
        return []
    if not is_sound(run):
        return []
    job = own_job(profile, run)
    predicted, count = predict(profile, job.but(input_sample_s=None), gpu), math.ceil(work.samples / job.batch_size)
    observation = Observation(
        run_id=run.id,
        title=run.title,
        gpu=gpu.name,
        job=job,
        bound=predicted.step.bound,
        measured_epoch_s=steps.step_s * (1 - steps.shares.input) * count,
        predicted_epoch_s=predicted.step.time.seconds * count,
        measured_mib=run.peak_gpu_mib,
        predicted_mib=predicted.memory.peak_mib - predicted.memory.context_mib,
    )
    return [observation]


def notes_on(run: Run, profile: ModelProfile) -> list[str]:
    if run.script_steps is None:
        return [f"Run {run.id} timed no step, so it adds nothing to the trace."]
    if _steps_as_traced(run, profile) is None:
        return [f"Run {run.id} had another batch, model or number of processes, so only its input's time is used."]
    return []


def _steps_as_traced(run: Run, profile: ModelProfile) -> ScriptSteps | None:
    """The run's steps, unless they were others than the traced one: a script may do less where it finds no GPU."""
    steps, facts = run.script_steps, profile.script
    if steps is None or facts is None or steps.processes > 1:
        return None
    other_batch = facts.has_loader and steps.samples_per_step not in (None, facts.batch_size)
    parameters = run.setup.n_parameters if run.setup else None
    other_model = parameters and not profile.trainable_parameters * 0.99 <= parameters <= profile.parameters * 1.01
    return None if other_batch or other_model else steps

"""The size of a job's weights, and what the job changes in the traced step.

A published model is traced in float32 with nothing recomputed, and the job decides the rest. A user's model or script
is traced as it is, with each weight in its own type.
"""

from collections.abc import Sequence

from mlhw.predictor.job import Job, parameter_bytes
from mlhw.predictor.optimizers import total_state_bytes
from mlhw.predictor.profiles import ModelProfile, WeightGroup
from mlhw.units import and_joined


def casts_weights(profile: ModelProfile, job: Job) -> bool:
    """Whether the job halves tensors that were traced in float32."""
    return job.half_weights and not (profile.script and profile.script.half_weights)


def adds_checkpointing(profile: ModelProfile, job: Job) -> bool:
    """Whether the job recomputes what the traced step kept."""
    return job.checkpointing and job.training and not profile.has_checkpointing


def trainable_bytes(profile: ModelProfile, job: Job) -> int:
    if profile.weight_groups:
        return _stored_bytes(profile, job, trained=True)
    if profile.script and not casts_weights(profile, job):
        return profile.script.trainable_bytes
    return profile.trainable_parameters * parameter_bytes(job)


def computes_in_bfloat16(profile: ModelProfile, job: Job) -> bool:
    return job.precision.endswith("bf16") or (profile.uses_bfloat16 and not job.precision.endswith("fp16"))


def mean_width(profile: ModelProfile, job: Job) -> float:
    """The bytes of one trained parameter, or their mean where the dtypes differ."""
    return trainable_bytes(profile, job) / max(1, profile.trainable_parameters)


def trainable_width(profile: ModelProfile, job: Job) -> int:
    return round(mean_width(profile, job))


def optimizer_bytes(profile: ModelProfile, job: Job) -> float:
    """The optimizer's state. That of a script's own optimizer was traced."""
    if not job.training:
        return 0
    if profile.script and job.optimizer == profile.script.optimizer:
        return trainable_bytes(profile, job) * profile.script.optimizer_states
    return total_state_bytes(job.optimizer, profile.parameter_sizes, mean_width(profile, job))


def frozen_bytes(profile: ModelProfile, job: Job) -> int:
    if profile.weight_groups:
        return _stored_bytes(profile, job, trained=False)
    if profile.script and not casts_weights(profile, job):
        return profile.script.frozen_bytes
    return profile.frozen_parameters * parameter_bytes(job)


def weights_note(groups: Sequence[WeightGroup]) -> str:
    parts = [f"{one.parameters:,} {'trained' if one.trained else 'frozen'} in {one.dtype}" for one in groups]
    return f"Each parameter is counted in the type that the model gives it: {and_joined(parts)}."


def _stored_bytes(profile: ModelProfile, job: Job, *, trained: bool) -> int:
    """Casting a model narrows its floating-point weights, and leaves packed ones as they are."""
    casts = casts_weights(profile, job)
    return sum(
        group.parameters * parameter_bytes(job) if casts and group.dtype in ("float32", "float64") else group.size_bytes
        for group in profile.weight_groups
        if group.trained == trained
    )

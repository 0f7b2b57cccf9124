"""The size of a job's weights, and what the job changes in the traced step.

A named model is traced in float32 with nothing recomputed, and the job decides the rest. A script was traced as it is.
"""

from mlhw.predictor.job import Job, parameter_bytes
from mlhw.predictor.profiles import ModelProfile


def casts_weights(profile: ModelProfile, job: Job) -> bool:
    """Whether the job halves tensors that were traced in float32."""
    return job.half_weights and not (profile.script and profile.script.half_weights)


def adds_checkpointing(profile: ModelProfile, job: Job) -> bool:
    """Whether the job recomputes what the traced step kept."""
    return job.checkpointing and job.training and not (profile.script and profile.script.checkpointing)


def trainable_bytes(profile: ModelProfile, job: Job) -> int:
    if profile.script and not casts_weights(profile, job):
        return profile.script.trainable_bytes
    return profile.trainable_parameters * parameter_bytes(job)


def frozen_bytes(profile: ModelProfile, job: Job) -> int:
    if profile.script and not casts_weights(profile, job):
        return profile.script.frozen_bytes
    return profile.frozen_parameters * parameter_bytes(job)

"""Where an advice leads: the same question as a command, and the question that follows a fine-tune."""

import shlex

from mlhw.advisor.question import Question
from mlhw.lab.runs.commands import flags_for
from mlhw.workloads.language import names

# The settings that say who is asking, and so hold for any task.
_OF_THE_ASKER = ("gpu", "owned", "budget", "whole_computer", "spot", "free")


def advise_command(question: Question) -> str:
    """The command that asks this question."""
    stated = question.model_dump(exclude_defaults=True)
    whole = {field: int(value) for field, value in stated.items() if isinstance(value, float) and value.is_integer()}
    return shlex.join(["mlhw", "advise", *flags_for(stated | whole)])


def running_after(fine_tune: Question) -> Question | None:
    """The question about running the same model on the same GPU. None for one that is only traced, such as GPT-2.

    An adapter that is merged into its model changes neither its size nor its speed, so the base model stands for both.
    """
    if fine_tune.model is None or not names.needs_language_path(fine_tune.model):
        return None
    return Question.parse(fine_tune.model_dump(include={"model", *_OF_THE_ASKER}) | {"inference": True})

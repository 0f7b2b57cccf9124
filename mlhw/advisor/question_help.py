"""The description of each field of a `Question`."""

from mlhw.advisor.question import Question

HELP = {name: field.description for name, field in Question.model_fields.items()}

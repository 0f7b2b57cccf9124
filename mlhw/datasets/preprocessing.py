"""What was done to a dataset's samples and target before training, so that it can be done again without mlhw."""

from mlhw.spec import Record


class Preprocessing(Record):
    # A regression's model learns (target - target_mean) / target_std.
    target_mean: float = 0
    target_std: float = 1

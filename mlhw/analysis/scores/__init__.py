"""What a run's score is worth: against guessing, and class by class."""

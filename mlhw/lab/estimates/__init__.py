"""Predictions and advice for jobs that have not run."""

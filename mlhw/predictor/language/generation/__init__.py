"""Predict the memory and the speed of running a language model."""

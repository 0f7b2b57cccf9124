"""Advice on fine-tuning or running a language model."""

"""The time and memory of fine-tuning or running a language model, from the shape of its layers."""

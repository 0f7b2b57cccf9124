"""Runs to and from other machines and scripts: bundles, logs, the Recorder and Colab."""

"""Exchange runs with other machines and scripts: bundles, logs, the Recorder and Colab."""

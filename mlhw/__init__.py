"""What should this training job run on? The Python API is `mlhw.lab`; every other module is internal."""

__version__ = "0.2.0"

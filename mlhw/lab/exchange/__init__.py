"""Exchange runs with other machines and scripts: bundles, logs, the Recorder and Colab."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

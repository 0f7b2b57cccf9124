"""Use cases about machines: list those that serve a store, check this one, and read the dashboard's settings."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Trace a user's script from within its own interpreter, with the meta device standing in for CUDA.

These modules, and those that they import, need only the standard library of Python 3.9 and torch.
"""

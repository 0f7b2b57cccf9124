"""A model's profile and a device in, time and memory out. It knows nothing of prices."""

"""This machine's name, cores and devices, gathered from `mlhw.machine` for the dashboard's forms."""

from mlhw.machine.allotment import allotted_cores
from mlhw.machine.devices import Device, list_devices, usable_devices
from mlhw.machine.snapshot import machine_name

__all__ = ["Device", "allotted_cores", "list_devices", "machine_name", "usable_devices"]

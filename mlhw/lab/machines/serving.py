"""The login settings and the loopback test, which `mlhw serve` and the dashboard share."""

import os
from ipaddress import ip_address


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def password() -> str:
    """The owner's password for the dashboard; empty when none is set."""
    return os.environ.get("MLHW_PASSWORD", "")


def login_is_off() -> bool:
    return os.environ.get("MLHW_NO_LOGIN") == "1"

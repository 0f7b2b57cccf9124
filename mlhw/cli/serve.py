"""`mlhw serve`: start the dashboard."""

import os
import secrets
import socket
import sys
import tomllib
from pathlib import Path
from typing import Annotated

import typer

from mlhw import paths
from mlhw.cli.output import say_aside
from mlhw.errors import InputError
from mlhw.lab.machines import serving


def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Beyond loopback, the dashboard asks for a login.")
    ] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="By default 8501, or the next that is free.")
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Do not open the dashboard in a browser.")] = False,
) -> None:
    """Start the dashboard. Runs go on after it stops."""
    _check_address(host, port)
    # -P keeps the current folder off the import path, where a user's own ui.py or random.py would shadow ours.
    command = [sys.executable, "-P", "-m", "streamlit", "run", str(paths.bundled("app") / "main.py")]
    command.append(f"--server.address={host}")
    if host not in ("0.0.0.0", "::"):
        command.append(f"--browser.serverAddress={host}")
    if port:
        command.append(f"--server.port={port}")
    if no_browser:
        command.append("--server.headless=true")
    if not serving.is_loopback(host):
        _set_up_login()
    if "STREAMLIT_SERVER_ALLOWED_HOSTS" not in os.environ:
        command += [f"--server.allowedHosts={name}" for name in _host_names(host)]
    # Become the server, so that Ctrl-C and a container's stop signal reach it.
    os.execv(sys.executable, command)


def _check_address(host: str, port: int | None) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port or 0), family=family).close()
    except (OSError, TypeError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0  # below zero for a name that does not resolve
        reason = os.strerror(number) if number > 0 else "Unknown address"
        where = f"{host}, port {port}" if port else host
        raise InputError(f"Cannot listen on {where}: {reason.lower()}. Choose another with --host or --port.") from None


def _set_up_login() -> None:
    if serving.password() or _has_identity_provider():
        return
    if serving.login_is_off():
        say_aside("MLHW_NO_LOGIN=1: anyone who can reach this port can start and delete runs.")
        return
    os.environ["MLHW_PASSWORD"] = secrets.token_urlsafe(12)
    say_aside(f"Dashboard password: {serving.password()}", "bold")
    say_aside("It lasts until this server stops. Set MLHW_PASSWORD to choose your own.")


def _has_identity_provider() -> bool:
    """Whether one of the places where Streamlit looks for secrets has an [auth] section."""
    for folder in (Path.home(), Path.cwd(), paths.bundled("app")):
        file = folder / ".streamlit" / "secrets.toml"
        try:
            if tomllib.loads(file.read_text(encoding="utf-8")).get("auth"):
                return True
        except OSError:
            continue
        except ValueError as error:
            raise InputError(f"{file} is not valid TOML: {error}.") from None
    return False


def _host_names(host: str) -> list[str]:
    """The names under which a browser may reach the server. Where no login guards it, only this machine's own."""
    local = ["localhost", "127.0.0.1", "::1"]
    if serving.is_loopback(host):
        return [*local, host]
    if serving.password() or _has_identity_provider():
        return ["*"]
    import psutil

    addresses = [
        address.address.partition("%")[0]
        for interface in psutil.net_if_addrs().values()
        for address in interface
        if address.family in (socket.AF_INET, socket.AF_INET6)
    ]
    return [*local, host, socket.gethostname(), *addresses]

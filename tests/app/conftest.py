import pytest
from streamlit.testing.v1 import AppTest

from mlhw import paths
from mlhw.machine.devices import Device
from tests.app.pages import CPU, drawn, with_devices

APP = paths.bundled("app")


@pytest.fixture
def open_page(monkeypatch):
    """Pages over a real store, on a machine without a GPU. Nothing starts, so what is launched stays queued."""
    monkeypatch.syspath_prepend(APP)
    monkeypatch.setattr("mlhw.jobs.launcher._start_worker", lambda *_: None)
    monkeypatch.setattr("mlhw.lab.estimates.is_ready", lambda spec: False)  # no timing of the CPU in the background
    monkeypatch.setattr("ui.auth.access.beyond_loopback", lambda: False)  # AppTest has no server on loopback
    with_devices(monkeypatch, CPU, Device(id="cuda:0", name="NVIDIA GPU", reason="its driver is too old"))

    def opened(name, **query):
        app = AppTest.from_file(str(APP / "main.py"), default_timeout=120)
        app.query_params.update(query)
        return drawn(app.switch_page(f"app_pages/{name}.py"))

    return opened

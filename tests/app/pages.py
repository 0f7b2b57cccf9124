"""Reading and driving a page in Streamlit's test runner, which needs no browser."""

from mlhw.machine.devices import Device

CPU = Device(id="cpu", name="Some CPU")


def with_devices(monkeypatch, *devices):
    # The package's name first: it is looked up on first use, and would keep the stand-in after the test.
    monkeypatch.setattr("mlhw.lab.machines.list_devices", lambda: list(devices))
    monkeypatch.setattr("mlhw.machine.devices.list_devices", lambda: list(devices))


def drawn(widget):
    app = widget.run()
    assert not app.exception
    return app


def named(widgets, label):
    (widget,) = (each for each in widgets if each.label == label)
    return widget


def text_of(app):
    cells = [cell for table in app.table for cell in table.value.to_numpy().ravel()]
    headings = [*app.title, *app.header, *app.subheader]
    prose = [*headings, *app.markdown, *app.caption, *app.info, *app.success, *app.warning, *app.error]
    text = "\n".join([*cells, *(element.value for element in prose)])
    return text.replace(":small[]", "").replace("\\", "").replace("\N{NO-BREAK SPACE}", " ")

"""Downloads, against servers of our own on loopback."""

import gzip
import hashlib
import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mlhw import datasets
from mlhw.datasets.builtin import download
from mlhw.datasets.builtin.published import PUBLISHED
from mlhw.errors import MlhwError
from tests.support import need

FILES = {name: hashlib.shake_128(name.encode()).digest(5000) for name in PUBLISHED["mnist"].md5}


class Mirror(BaseHTTPRequestHandler):
    """The first part of the path says how to behave."""

    def do_GET(self):
        _, behaviour, name = self.path.split("/")
        self.server.asked.append(behaviour)
        if behaviour == "silent":
            self.server.finished.wait()
            return
        if behaviour.isdigit():
            self.send_error(int(behaviour))
            return
        body = b"<html>Log in to the Wi-Fi</html>" if behaviour == "html" else gzip.compress(FILES[name[:-3]])
        self.send_response(200)
        if behaviour != "half-unannounced":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if behaviour.startswith("half") else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mirror)
    server.asked, server.finished = [], threading.Event()

    def start(*behaviours, tls=None):
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        mirrors = tuple(f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}/{how}/" for how in behaviours)
        md5 = {name: hashlib.md5(content).hexdigest() for name, content in FILES.items()}
        monkeypatch.setitem(PUBLISHED, "mnist", PUBLISHED["mnist"]._replace(mirrors=mirrors, md5=md5))
        return server

    yield start
    server.finished.set()
    server.shutdown()
    server.server_close()


def on_disk():
    return {file.name: file.read_bytes() for file in PUBLISHED["mnist"].folder.iterdir()}


def test_the_next_mirror_is_tried_and_a_failed_one_only_once(serve):
    server, reports = serve("403", "503", "half", "html", "good"), []
    datasets.fetch("mnist", lambda *report: reports.append(report))
    assert on_disk() == FILES
    assert server.asked == ["403", "503", "half", "html", *["good"] * 4]
    activity, done, total = reports[-1]
    assert activity == "Downloading t10k-labels-idx1-ubyte.gz" and done == total > 0


@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [
        ("403", "answered 403"),
        ("503", "answered 503"),
        ("half", "stopped after"),
        ("half-unannounced", "checksum differs"),
        ("html", "checksum differs"),
        ("silent", "did not answer"),
    ],
)
def test_a_failure_names_the_cause_and_where_to_put_the_files(serve, monkeypatch, behaviour, cause):
    serve(behaviour)
    if behaviour == "silent":
        monkeypatch.setattr(download, "TIMEOUT_S", 0.2)
    with pytest.raises(MlhwError, match=cause) as failure:
        datasets.fetch("mnist")
    assert str(PUBLISHED["mnist"].folder) in str(failure.value) and "mlhw data add mnist" in str(failure.value)
    assert on_disk() == {} and not datasets.is_ready("mnist")


def test_only_a_damaged_file_is_fetched_again(serve):
    server = serve("good")
    datasets.fetch("mnist")
    (PUBLISHED["mnist"].folder / "t10k-images-idx3-ubyte").write_bytes(b"damaged")
    datasets.fetch("mnist")
    datasets.fetch("mnist")
    assert on_disk() == FILES and len(server.asked) == 5


def test_an_invalid_certificate_is_refused_and_a_hand_copied_file_accepted(serve, tmp_path):
    need(shutil.which("openssl"), "openssl is not on PATH")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(request.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    server = serve("good", tls=tls)
    with pytest.raises(MlhwError, match="certificate that cannot be verified"):
        datasets.fetch("mnist")
    for name, content in FILES.items():
        (PUBLISHED["mnist"].folder / f"{name}.gz").write_bytes(gzip.compress(content, compresslevel=1))
    assert datasets.is_ready("mnist") and server.asked == []

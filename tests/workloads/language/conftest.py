import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Hub(ThreadingHTTPServer):
    """The Hugging Face Hub's protocol for files, on loopback."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.gated, self.asked = {}, set(), []

    def put(self, hub_id, config, file="config.json", revision="main"):
        self.files[f"/{hub_id}/resolve/{revision}/{file}"] = json.dumps(config).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, repository = self.server, self.path.partition("/resolve/")[0]
        hub.asked.append(self.path)
        body, status = hub.files.get(self.path, b""), 200
        headers = {"X-Repo-Commit": hashlib.sha1(self.path.rpartition("/")[0].encode()).hexdigest()}
        if repository[1:] in hub.gated and self.headers.get("Authorization") != "Bearer hf_accepted":
            body, status, headers = b"", 401, {"X-Error-Code": "GatedRepo"}
        elif not any(path.startswith(f"{repository}/") for path in hub.files):
            status, headers = 401, {"X-Error-Code": "RepoNotFound"}
        elif not body:
            status, headers = 404, headers | {"X-Error-Code": "EntryNotFound"}
        self.send_response(status)
        for name, value in (headers | {"ETag": hashlib.sha1(body).hexdigest(), "Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty Hub in the place of the real one, with an empty cache and no token."""
    from huggingface_hub import constants

    with Hub() as server:
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
        monkeypatch.setattr("mlhw.workloads.hub._failures", {})
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.setenv("HF_ENDPOINT", address)  # for a child process
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def llama():
    """A configuration of 20,255,232 parameters."""
    return {
        "model_type": "llama", "architectures": ["LlamaForCausalLM"], "hidden_size": 512, "intermediate_size": 1536,
        "num_hidden_layers": 4, "num_attention_heads": 8, "num_key_value_heads": 2, "vocab_size": 8000,
    }  # fmt: skip


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Writes a JSON file under the working folder, which is an empty one."""
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)

    def write(path, config):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(json.dumps(config))
        return folder / path

    return write

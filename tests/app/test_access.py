import json
from types import SimpleNamespace

import pytest

from mlhw import paths
from mlhw.errors import InputError
from mlhw.spec import RunSpec
from tests.app.pages import drawn, named


@pytest.fixture
def serve(monkeypatch):
    """`ui.access`, as it finds a server that listens on `address` and a visitor who sent `headers`."""
    monkeypatch.syspath_prepend(paths.bundled("app"))
    from ui.auth import access

    def listening(address, headers=None):
        context = SimpleNamespace(headers=headers or {"Host": "localhost:8501"})
        monkeypatch.setattr(access, "st", SimpleNamespace(get_option=lambda _: address, context=context))
        return access

    return listening


@pytest.mark.parametrize(
    ("address", "headers", "beyond"),
    [
        ("127.0.0.1", {"Host": "127.0.0.1:8501"}, False),
        ("localhost", {"Host": "localhost"}, False),
        ("::1", {"Host": "[::1]:8501"}, False),
        ("0.0.0.0", None, True),
        ("::", None, True),
        (None, None, True),  # Streamlit's default: every interface
        ("127.0.0.1", {"Host": "lab.example"}, True),
        ("127.0.0.1", {"Host": "localhost:8501", "X-Forwarded-For": "192.0.2.7"}, True),
    ],
)
def test_what_counts_as_beyond_loopback(serve, address, headers, beyond):
    assert serve(address, headers).beyond_loopback() is beyond


def test_on_loopback_any_path_is_the_users_own(serve, tmp_path):
    assert serve("127.0.0.1").allowed_path(f' "{tmp_path}/my data.csv" ') == tmp_path / "my data.csv"


def test_beyond_loopback_paths_stay_in_the_data_folders(serve, tmp_path, home, monkeypatch):
    shared = tmp_path / "shared"
    shared.mkdir()
    (tmp_path / "private.csv").write_text("a,b\n")
    (shared / "link.csv").symlink_to(tmp_path / "private.csv")
    monkeypatch.setenv("MLHW_DATA_DIRS", str(shared))
    monkeypatch.chdir(tmp_path)
    access = serve("0.0.0.0")

    for inside in (shared / "iris.csv", home / "datasets" / "photos"):
        assert access.allowed_path(str(inside)) == inside
    for outside in ("private.csv", f"{shared}/../private.csv", f"{shared}/link.csv", f"{shared}-too/a.csv", str(home)):
        with pytest.raises(InputError, match="MLHW_DATA_DIRS"):
            access.allowed_path(outside)
        with pytest.raises(InputError, match="MLHW_DATA_DIRS"):
            access.allowed_spec(RunSpec(dataset=outside))
    with pytest.raises(InputError, match="MLHW_DATA_DIRS"):
        access.allowed_model(f"transformers:{tmp_path}/config.json")


def test_beyond_loopback_no_spelling_of_a_language_model_leads_out_of_the_data_folders(serve, tmp_path, monkeypatch):
    shared, private = tmp_path / "shared", tmp_path / "private"
    for folder in (private, shared / "model", shared / "linked", shared / "adapter"):
        folder.mkdir(parents=True)
    for folder in (private, shared / "model"):
        (folder / "config.json").write_text('{"model_type": "llama"}')
    (shared / "linked" / "config.json").symlink_to(private / "config.json")
    adapter = {"peft_type": "LORA", "base_model_name_or_path": str(private)}
    (shared / "adapter" / "adapter_config.json").write_text(json.dumps(adapter))
    monkeypatch.setenv("MLHW_DATA_DIRS", str(shared))
    monkeypatch.chdir(tmp_path)
    access = serve("0.0.0.0")

    for fine in ("shared/model", "Llama 3.1 8B", "7B", "Qwen/Qwen3-8B", "https://huggingface.co/Qwen/Qwen3-8B"):
        assert access.allowed_model(fine) == fine
    spellings = ("private", "private/config.json", f' "{private}" ', "Transformers: private", "/absent/config.json")
    for outside in (*spellings, "shared/../private", "shared/linked", "shared/adapter", "transformers:shared/adapter"):
        with pytest.raises(InputError, match="MLHW_DATA_DIRS"):
            access.allowed_model(outside)
    assert serve("127.0.0.1").allowed_model("private") == "private"


def test_names_are_not_mistaken_for_paths(serve, tmp_path, monkeypatch):
    (tmp_path / "digits").mkdir()
    monkeypatch.chdir(tmp_path)
    spec = RunSpec(model="transformers:google-bert/bert-base-cased", dataset="digits")
    assert serve("0.0.0.0").allowed_spec(spec) == spec


@pytest.mark.parametrize("model", ["net.py:build", " /tmp/net.py:build ", "mlp:net.py:build"])
def test_a_python_file_is_refused_even_on_loopback(serve, model):
    with pytest.raises(InputError, match="never runs"):
        serve("127.0.0.1").allowed_spec(RunSpec(model=model))


@pytest.mark.parametrize(
    ("user", "invited", "admitted"),
    [
        ({"is_logged_in": False}, "", False),
        ({"is_logged_in": True, "email": "ana@uni.example"}, "", True),
        ({"is_logged_in": True, "email": "Ana@uni.example"}, "bo@lab.example, ana@uni.example", True),
        ({"is_logged_in": True, "email": "ana@uni.example"}, "@uni.example", True),
        ({"is_logged_in": True, "email": "ana@not-uni.example"}, "@uni.example", False),
        ({"is_logged_in": True, "email": "ana@uni.example", "email_verified": False}, "@uni.example", False),
        ({"is_logged_in": True}, "@uni.example", False),
    ],
)
def test_an_identity_providers_user_must_be_signed_in_and_invited(serve, monkeypatch, user, invited, admitted):
    serve("0.0.0.0")
    from ui.auth import login

    monkeypatch.setattr(login, "st", SimpleNamespace(user=user, secrets={"auth": {"client_id": "mlhw"}}))
    monkeypatch.setenv("MLHW_USERS", invited)
    assert login.admitted() is admitted


def test_signing_out_ends_that_sign_in_in_every_tab_and_no_other(open_page, monkeypatch):
    def signed_in():
        app = open_page("data")
        app.text_input[0].input("sesame")
        return drawn(named(app.button, "Sign in").click())

    monkeypatch.setenv("MLHW_PASSWORD", "sesame")
    mine, theirs, other_tab = signed_in(), signed_in(), open_page("data")
    other_tab.session_state["_login"] = mine.session_state["_login"]
    assert drawn(other_tab).title[0].value == "Data"
    drawn(named(mine.button, "Sign out").click())
    assert [drawn(app).title[0].value for app in (mine, other_tab, theirs)] == ["Sign in", "Sign in", "Data"]

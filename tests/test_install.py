"""mlhw works outside its checkout, from a wheel and from a git URL."""

import json
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser import driving
from tests.support import need

ROOT = Path(__file__).parents[1]
SOURCES = ("mlhw", "app", "data", "pyproject.toml", "README.md", "LICENSE")


def call(*command, cwd=None):
    done = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    folder.mkdir()
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, folder)
    return folder


def as_wheel(source):
    call(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
    (wheel,) = (source / "dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        assert {name.partition("/")[0].partition("-")[0] for name in archive.namelist()} == {"mlhw"}
    return wheel


def as_git_url(source):
    need(shutil.which("git"), "git is not installed")
    shutil.copy(ROOT / ".gitignore", source)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for step in ("init -q", "add -A", "commit -qm source"):
        call(*git, *step.split(), cwd=source)
    return f"git+file://{source}"


def install(package, environment):
    """Install into a new environment. Returns its folder of packages."""
    venv.create(environment, symlinks=True)
    # The dependencies are borrowed, which saves gigabytes. A folder named in a .pth file brings no editable install.
    (packages,) = environment.glob("lib/*/site-packages")
    borrowed = [folder for folder in sys.path if folder.endswith("-packages")] or site.getsitepackages()
    (packages / "borrowed.pth").write_text("\n".join(borrowed))
    flags = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", "--no-compile")
    call(environment / "bin" / "python", "-m", "pip", "install", *flags, package)
    return packages


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.browser
def test_an_install_trains_advises_and_serves(source, tmp_path, monkeypatch):
    need(driving.CHROMIUM, "Chromium is not on PATH")
    from_git = install(as_git_url(source), tmp_path / "from-git")
    packages = install(as_wheel(source), tmp_path / "venv")
    assert contents(from_git / "mlhw") == contents(packages / "mlhw")  # so what follows holds for both
    python, mlhw = tmp_path / "venv" / "bin" / "python", tmp_path / "venv" / "bin" / "mlhw"
    shutil.rmtree(source)
    assert call(python, "-c", "import mlhw; print(mlhw.__file__)", cwd=tmp_path).startswith(str(packages))

    run = json.loads(call(mlhw, "run", "--epochs", 2, "--preset", "reference", "--json", cwd=tmp_path))
    assert (run["status"], len(run["epochs"])) == ("succeeded", 2)
    advice = json.loads(call(mlhw, "advise", "--model", "torchvision:resnet50", "--json", cwd=tmp_path))
    assert any(gpu["fit"] == "yes" and gpu["step_ms"] > 0 for gpu in advice["gpus"])

    server = driving.Dashboard(tmp_path / "server.log")
    try:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "executable", str(python))
            server.start()
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=driving.CHROMIUM, args=driving.CHROMIUM_FLAGS).new_page()
            page.set_default_timeout(driving.PATIENCE_S * 1000)
            page.goto(f"{server.url}/run?id={run['id']}")
            expect(page.get_by_role("heading", name=run["title"])).to_be_visible(timeout=driving.PATIENCE_S * 1000)
            driving.settle(page)
    finally:
        server.stop()

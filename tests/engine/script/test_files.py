"""A script that is cut short sees its own writes, and the user's files get none of them."""

import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from mlhw.engine.script import landlock
from mlhw.engine.script.process import ScriptProcess
from mlhw.errors import InputError
from mlhw.spec import Script
from tests.support import until

pytestmark = pytest.mark.slow
FILES = (
    *("best.pt", "log.txt", "runs/old/1.pt", "runs/last.pt", "data/train/0.txt", "obsolete.txt", "notes.txt"),
    *("config.txt", "precious.txt", "kept/a.txt", "kept/b.txt", "kept/c.txt", "kept/d.txt", "old.tar", "old.zip"),
    "archive/e.txt",
)


def project(folder):
    for name in FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"the user's {name}\n")
    (folder / "link_to_precious").symlink_to("precious.txt")
    (folder / "current").symlink_to("kept")
    with sqlite3.connect(folder / "study.db") as database:
        database.executescript("create table trials (id); insert into trials values (1)")
    shutil.copy(Path(__file__).with_name("scripts") / "changes_files.py", folder / "train.py")
    return folder


def contents(folder):
    paths = [folder, *folder.rglob("*")]
    return {
        path: (path.lstat().st_mode, path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths
    }


def run(folder, source=None, environment=os.environ, python=None):
    """The script's output, and whether the kernel guarded the files."""
    if source:
        (folder / "train.py").write_text(source)
    before, output = contents(folder), folder.parent / "output.txt"
    script = Script(path="train.py", folder=str(folder), python=python)
    with ScriptProcess(script, plugin="os", settings={}, environment=environment, output=output) as process:
        until(lambda: process.status() is not None)
    assert contents(folder) == before
    assert not process.scratch.exists()
    return output.read_text(), process.enforced


@pytest.mark.parametrize("kernel_helps", [True, False])
def test_a_script_sees_what_it_would_under_python_and_changes_nothing(tmp_path, monkeypatch, kernel_helps):
    if not kernel_helps:
        monkeypatch.setattr(landlock, "allow_writes_only_in", lambda folders: False)
    really = subprocess.run(
        [sys.executable, "train.py"], cwd=project(tmp_path / "plain"), capture_output=True, text=True
    )
    assert really.returncode == 0, really.stderr
    assert run(project(tmp_path / "measured"))[0] == really.stdout


def test_libraries_that_write_in_native_code_are_redirected_too(tmp_path, monkeypatch):
    monkeypatch.setattr(landlock, "allow_writes_only_in", lambda folders: False)
    source = """
import os
os.install = lambda settings: None
import numpy, torch, safetensors.torch
from pathlib import Path
torch.save(torch.ones(1), Path("best.pt"))
print(torch.load("best.pt", mmap=True).item())
torch.jit.script(torch.nn.ReLU()).save("log.txt")
print(torch.jit.load("log.txt")(torch.tensor(2.0)).item())
safetensors.torch.save_file({"w": torch.tensor([3.0])}, "notes.txt")
print(safetensors.torch.load_file("notes.txt")["w"].item())
numpy.array([4.0]).tofile("config.txt")
numpy.memmap("config.txt", float, "r+")[0] += 1
print(numpy.fromfile("config.txt")[0])
torch.jit.trace(torch.nn.ReLU(), torch.ones(1)).save("old.tar")
import pandas, tokenizers
tokenizers.Tokenizer(tokenizers.models.BPE()).save("precious.txt")
pandas.DataFrame({"loss": [6.0]}).to_parquet("old.zip")
print(pandas.read_parquet("old.zip").loss[0])
"""
    output, _ = run(project(tmp_path / "project"), source, {**os.environ, "PYTHONWARNINGS": "ignore"})
    assert output.split() == ["1.0", "2.0", "3.0", "5.0", "6.0"]


def test_the_kernel_refuses_what_other_programs_would_write(tmp_path):
    if not run(project(tmp_path / "asking"), "pass")[1]:
        pytest.skip("this kernel has no Landlock")
    output, _ = run(project(tmp_path / "project"), "import os\nos.system('rm -rf runs; echo > best.pt; touch new')")
    assert output.count("Permission denied") >= 3


def test_data_that_was_staged_in_tmpdir_is_seen_and_kept(tmp_path):
    folder = project(tmp_path / "project")
    source = "import os\npath = os.environ['TMPDIR'] + '/train/0.txt'\nprint(open(path).read())\nos.remove(path)"
    environment = {**os.environ, "TMPDIR": str(folder / "data"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "kernels")}
    assert run(folder, source, environment)[0].strip() == "the user's data/train/0.txt"


def test_a_download_stays_in_its_cache_but_the_rest_of_that_disk_is_protected(tmp_path):
    disk = tmp_path / "disk"
    source = "import os\nfor name in ('hub/weights', 'checkpoint'): open(os.environ['HF_HOME'] + '/' + name, 'w')"
    run(project(tmp_path / "project"), source, {**os.environ, "HF_HOME": str(disk)})
    assert [path.name for path in disk.rglob("*") if path.is_file()] == ["weights"]


def test_an_interpreter_that_would_leave_the_files_unprotected_is_refused(tmp_path):
    isolated = tmp_path / "python"
    isolated.write_text(f'#!/bin/sh\nexec {sys.executable} -I "$@"\n')
    isolated.chmod(0o755)
    with pytest.raises(InputError, match="cannot get into"):
        run(project(tmp_path / "project"), python=str(isolated))


def test_the_users_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("import builtins\nbuiltins.GREETING = 'hello'")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    assert run(project(tmp_path / "project"), "print(GREETING)", environment)[0] == "hello\n"

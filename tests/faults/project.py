"""A user's folder for the fault campaign: a script that is busy with its files, and a model whose weights are large."""

from mlhw import paths
from mlhw.spec import RunSpec, Script

EPOCH_S = 0.25  # at least: the script sleeps, so that the campaign needs little CPU
BALLAST = 8_000_000  # float32 numbers, which take long enough to write for a kill to land meanwhile
SCRIPT = f"""\
import os, pathlib, shutil, subprocess, sys, time
import torch

monitor = subprocess.Popen(["sleep", "600"])  # no Python, like nvidia-smi in a loop
loader = torch.utils.data.DataLoader(torch.randn(40, 8), batch_size=4, num_workers=1, persistent_workers=True)
model = torch.nn.Linear(8, 2)
shutil.rmtree("old", ignore_errors=True)
for epoch in range(1, int(sys.argv[1]) + 1):
    for batch in loader:
        model(batch).square().mean().backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight -= 0.01 * weight.grad
        model.zero_grad()
        time.sleep({EPOCH_S} / len(loader))
    torch.save(model.state_dict(), "new.pt")
    if os.path.exists("best.pt"):
        os.rename("best.pt", "previous.pt")
    os.replace("new.pt", "best.pt")
    pathlib.Path("previous.pt").unlink(missing_ok=True)
    with open("train.log", "a") as log:
        print("epoch", epoch, file=log)
    print("finished epoch", epoch)
monitor.kill()
"""
MODEL = f"""\
import torch

def build(input_shape, n_classes):
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(input_shape[0], n_classes))
    model.register_buffer("ballast", torch.arange({BALLAST}, dtype=torch.float32))
    return model
"""
FILES = {
    "train.py": SCRIPT,
    "net.py": MODEL,
    "notes/ideas.txt": "which no program writes",
    "best.pt": "a week of training",
    "previous.pt": "the week before",
    "train.log": "earlier lines\n",
    "old/epoch-1.pt": "to be deleted by a real run",
}
WRITTEN_BY_SCRIPT = ("new.pt", "best.pt", "previous.pt", "train.log", "old")


def job(kind, ledger):
    """The spec of a run in a new folder of its own, which the ledger then guards."""
    if kind == "linear":
        return RunSpec(model="logistic", dataset="iris", threads=1)
    folder = ledger.home.parent / "projects" / str(len(ledger.guarded))
    for name, text in FILES.items():
        paths.write_atomically(folder / name, text)
    if kind == "network":
        ledger.guard(folder, but=("__pycache__",))
        return RunSpec(model=f"{folder}/net.py:build", dataset="iris", preset="reference", epochs=200, threads=1)
    is_whole = kind == "whole"
    ledger.guard(folder, but=WRITTEN_BY_SCRIPT if is_whole else ())
    length = {"args": ["20"], "whole": True} if is_whole else {"args": ["10000"], "steps": 100}
    return RunSpec(script=Script(path=str(folder / "train.py"), folder=str(folder), **length), threads=1)

"""A user's small project: a script, a local package, a settings file and data. It starts fast, having no optimizer."""

from mlhw import paths

FILES = {
    "train.py": """\
import argparse, json, os, time
import torch
from nets.tiny import build

parser = argparse.ArgumentParser()
parser.add_argument("--rows", default="data/rows.txt")
parser.add_argument("--epochs", type=int, default=10_000)
args, others = parser.parse_known_args()
print("others:", others, "greeting:", os.environ.get("GREETING"), "password:", os.environ.get("MLHW_PASSWORD"))
rows = torch.randn(int(open(args.rows).read()), 8)
loader = torch.utils.data.DataLoader(rows, batch_size=json.load(open("config.json"))["batch"])
model = build()
for epoch in range(args.epochs):
    for batch in loader:
        model(batch).square().mean().backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight -= 0.01 * weight.grad
        model.zero_grad()
        time.sleep(0.005)
    print(f"10%\\r\\x1b[32mepoch {epoch}\\x1b[0m\\x07")
    open("best.txt", "w").write("trained")
""",
    "nets/tiny.py": "import torch\n\ndef build():\n    return torch.nn.Linear(8, 2)\n",
    "config.json": '{"batch": 4}',
    "data/rows.txt": "80",
}


def write(folder):
    """Returns the script's path."""
    for name, text in FILES.items():
        paths.write_atomically(folder / name, text)
    return folder / "train.py"

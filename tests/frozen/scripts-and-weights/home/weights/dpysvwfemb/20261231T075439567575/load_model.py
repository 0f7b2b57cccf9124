"""A trained model. Keep this file beside model.safetensors and model.json, and use it like this:

    from load_model import predict
    predict(pandas.read_csv("new.csv", dtype=str, keep_default_na=False))  # or a list of dicts

For the raw outputs, `load()` gives the torch.nn.Module and `prepare(samples)` its input.
"""

import json
import math
import numbers
import re
import unicodedata
import warnings
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

HERE = Path(__file__).resolve().parent
ABOUT = json.loads((HERE / "model.json").read_text(encoding="utf-8"))


def load():
    """The trained model, on the CPU and in evaluation mode."""
    model = build()
    model.load_state_dict(load_file(HERE / "model.safetensors"))
    return model.eval()


def predict(samples, model=None, batch_size=256, **options):
    """Each sample's class or, for a regression, its value in the target's own unit. `options` go to `prepare`."""
    model = load() if model is None else model
    weight = next(model.parameters())
    samples = samples.to_dict("records") if hasattr(samples, "to_dict") else samples
    if isinstance(samples, (str, Path, dict)):
        raise TypeError("Give a list of samples, even if there is only one.")
    samples, answers = list(samples), []
    for start in range(0, len(samples), batch_size):
        x = prepare(samples[start : start + batch_size], **options)
        with torch.no_grad():
            outputs = model(x.to(weight.device, weight.dtype if x.is_floating_point() else x.dtype))
        if not torch.is_tensor(outputs):
            outputs = outputs[0] if isinstance(outputs, (tuple, list)) else outputs["logits"]
        if ABOUT["classes"]:
            answers += [ABOUT["classes"][best] for best in outputs.argmax(1).tolist()]
        else:
            answers += [value * ABOUT["target_std"] + ABOUT["target_mean"] for value in outputs.flatten().tolist()]
    return answers


def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(5, 1, dtype=torch.float64))


INVISIBLE = re.compile(r"[\x00-\x08\x0e-\x1b\x7f\u00ad\u200b\u200e\u200f\u2060\ufeff]")
TRUTHS = {"false": 0, "true": 1, "falso": 0, "verdadero": 1}


def prepare(rows, decimal="."):
    """The model's input for rows that map column names to cells. Other columns, and the order, do not matter."""
    rows = rows.to_dict("records") if hasattr(rows, "to_dict") else list(rows)
    if rows and not hasattr(rows[0], "keys"):  # of an array, or of a table with no header
        rows = [{f"column {n}": cell for n, cell in enumerate(row, 1)} for row in rows]
    names = {key(name): name for name in rows[0]} if rows else {}
    inputs = []
    for column in ABOUT["columns"]:
        name = column["name"] if rows and column["name"] in rows[0] else names.get(key(column["name"]))
        if rows and name is None:
            raise ValueError(f"The rows have no column {column['name']!r}. They have {list(rows[0])[:10]}.")
        cells = [row[name] for row in rows]
        if "categories" in column:
            inputs.append(one_hot(cells, column))
        else:
            values = torch.tensor([number(cell, decimal, column["unit"]) for cell in cells], dtype=torch.float64)
            scaled = (values - column["mean"]) / column["std"]
            inputs.append(scaled.where(values.isfinite(), 0).clamp(-ABOUT["clip"], ABOUT["clip"]).float()[:, None])
    return torch.cat(inputs, dim=1)


def key(cell):
    """A text without its case, spacing and closing full stop."""
    text = " ".join(unicodedata.normalize("NFKC", INVISIBLE.sub("", str(cell))).split()).casefold()
    return text.rstrip(". ") or text


def one_hot(cells, column):
    """A 1 for each cell's category. A category that has no input of its own gives all zeros."""
    exact = {word: slot for slot, word in enumerate(column["categories"])}
    alike = {key(word): slot for word, slot in exact.items()}
    lost = (exact.keys() & {"None", "NA", "N/A", "n/a", "null", "NULL"}) - set(map(str, cells))
    if lost and any(isinstance(cell, float) for cell in cells):
        warnings.warn(f"pandas may have taken the category {min(lost)!r} for a gap. Read with keep_default_na=False.")
    hot = torch.zeros(len(cells), column["inputs"])
    for row, cell in enumerate(cells):
        word = "" if cell is None else f"{cell:.15g}" if isinstance(cell, float) else str(cell).strip()
        slot = exact.get(word, alike.get(key(word), exact.get("") if key(word) in ABOUT["gaps"] else None))
        if slot is not None:
            hot[row, slot] = 1
    return hot


def number(cell, decimal, unit):
    """A cell's value, or NaN. It reads text such as $1,200.50, (3) and 15%."""
    if isinstance(cell, numbers.Real):
        return float(cell)
    text = key(str(cell).replace(unit, ""))
    if text in TRUTHS or text in ABOUT["gaps_among_numbers"]:
        return TRUTHS.get(text, math.nan)
    text = re.sub(r"[$€£¥'’ ]", "", re.sub("[−–]", "-", text))
    text = re.sub(r"^\((.+)\)$|^([^-]+)-$", r"-\1\2", text).replace("%", "e-2")
    if re.search(r"[^-+.,e0-9]", text) or not re.search("[0-9]", text):
        warnings.warn(f"{cell!r} is not a number, and counts as a gap.")
        return math.nan
    grouping = "," if decimal == "." else "."
    if re.match(rf"[-+]?[1-9]\d{{0,2}}([{grouping}]\d\d)*([{grouping}]\d{{3}})+(?!\d)", text):
        text = text.replace(grouping, "")
    if grouping in text:
        raise ValueError(f"{cell!r} has another decimal mark than {decimal!r}. Pass decimal={grouping!r}.")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        warnings.warn(f"{cell!r} is not a number, and counts as a gap.")
        return math.nan

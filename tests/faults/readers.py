"""What the fuzzer feeds to each reader: sound samples, and the calls by which a user's file gets in and is used."""

import contextlib
import gzip
import io
import json
import random
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow.csv
import pyarrow.parquet
from PIL import Image

from mlhw import events, lab, money, paths
from mlhw.advisor import prices
from mlhw.cli import views
from mlhw.lab import data
from mlhw.lab.estimates.table.case_tables import predict_table
from mlhw.lab.exchange import bundles
from mlhw.lab.runs import history
from mlhw.lab.studies import comparisons
from tests.faults.mutations import zipped
from tests.promises.commands import printed

TESTS = Path(__file__).parents[1]
MADE = TESTS / "lab" / "exchange" / "logs" / "made"
FROZEN = TESTS / "frozen" / "scripts-and-weights"
CASES = """\
model,gpu,batch_size,seq_len,n_gpus,precision,method,lora_rank,lora_targets,training,engine,quantisation,new_tokens
torchvision:resnet50,T4,32,,2,amp,,,,true,,,
SmolLM2 135M,RTX 4090,2,128,1,bf16,qlora,8,all-linear,true,,,
SmolLM2 135M,RTX 3060,1,512,1,,,,,false,llama.cpp,Q4_K_M,64
"""
DECODER = {
    "model_type": "llama", "architectures": ["LlamaForCausalLM"], "hidden_size": 512, "intermediate_size": 1536,
    "num_hidden_layers": 2, "num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 64, "vocab_size": 8000,
    "max_position_embeddings": 4096, "tie_word_embeddings": False, "torch_dtype": "bfloat16",
}  # fmt: skip


# Each function of samples gives, by the name that a user would pass, the files by their paths.


def logs():
    folders = ("keras/events", "lightning/events", "tensorboard/events", "transformers/whole", "mlflow/mlruns")
    samples = {Path(name).parent.name: _files(MADE / name, Path(name).parent.name) for name in folders}
    samples |= {f"{name}.zip": {f"{name}.zip": zipped(samples[name])} for name in ("keras", "mlflow")}
    tables = [*MADE.glob("*/*.csv"), MADE / "transformers-4" / "resumed" / "trainer_state.json"]
    return samples | {file.name: {file.name: file.read_bytes()} for file in sorted(tables)}


def import_log(path):
    for stated in ({}, {"epoch_seconds": 2}, {"time_is": "total", "steps_per_epoch": 4}):
        try:
            return _use(lab.import_file(path, device="cpu", **stated))
        except lab.InputError as error:
            refusal = error
    raise refusal


def mlflow_databases():
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{paths.home()}/mlflow.db")
    run_id = client.create_run(client.create_experiment("fuzz", str(paths.home())), start_time=10**12).info.run_id
    client.log_param(run_id, "batch_size", 8)
    for epoch in range(4):
        for key, value in (("train_loss", 1 / (epoch + 1)), ("val_accuracy", epoch / 5)):
            client.log_metric(run_id, key, value, timestamp=10**12 + 2000 * (epoch + 1), step=epoch)
    return _singly({"mlflow.db": (paths.home() / "mlflow.db").read_bytes()})


def tables():
    text = next(FROZEN.glob("home/datasets/uploads/*/flats.csv")).read_bytes()
    table = pyarrow.csv.read_csv(io.BytesIO(text))
    parquet, excel, arrays, book = io.BytesIO(), io.BytesIO(), io.BytesIO(), openpyxl.Workbook()
    pyarrow.parquet.write_table(table, parquet, compression="none")
    for row in (table.column_names, *(list(row.values()) for row in table.to_pylist())):
        book.active.append(row)
    book.save(excel)
    np.savez(arrays, x=np.stack([table["rooms"], table["area_m2"]], axis=1), y=table["rent"].to_numpy())
    kinds = ("flat string", "rooms integer", "area_m2 real", "district {north,centre,south}", "rent numeric")
    arff = "@relation flats\n" + "".join(f"@attribute {kind}\n" for kind in kinds) + "@data\n"
    return _singly({
        "flats.csv": text,
        "flats.tsv": text.replace(b",", b"\t").replace(b".", b","),
        "flats.csv.gz": gzip.compress(text, mtime=0),
        "flats.arff": arff.encode() + text.partition(b"\n")[2],
        "flats.parquet": parquet.getvalue(),
        "flats.xlsx": excel.getvalue(),
        "flats.npz": arrays.getvalue(),
    })  # fmt: skip


def images():
    noise, pictures, kinds = random.Random(0), {}, ("png", "jpeg", "bmp", "tiff", "webp", "gif")
    for number in range(12):
        encoded, kind = io.BytesIO(), kinds[number // 2]
        Image.frombytes("RGB", (8, 8), noise.randbytes(192)).save(encoded, kind)
        pictures[("cat", "dog")[number % 2], f"{number}.{kind}"] = encoded.getvalue()
    in_folders = {f"{label}/{name}": raw for (label, name), raw in pictures.items()}
    rows = "".join(f"{name},{label},{'test' if name[0] in '45' else 'train'}\n" for label, name in pictures)
    labelled = {f"images/{name}": raw for (_, name), raw in pictures.items()}
    labelled["labels.csv"] = f"file,label,split\n{rows}".encode()
    pixels = [[str(noise.randrange(256)) for _ in range(64)] for _ in range(12)]
    by_column = "".join(f"{number % 2},{','.join(row)}\n" for number, row in enumerate(pixels))
    by_cell = "".join(f"{number % 2},{' '.join(row)}\n" for number, row in enumerate(pixels))
    return _singly({
        "folders.zip": zipped(in_folders),
        "labelled.zip": zipped(labelled),
        "columns.csv": f"label,{','.join(f'pixel{number}' for number in range(64))}\n{by_column}".encode(),
        "cells.csv": f"label,pixels\n{by_cell}".encode(),
    }) | {"labelled": {f"labelled/{name}": raw for name, raw in labelled.items()}}  # fmt: skip


def add_dataset(path):
    lab.add_dataset("own", data.upload_dataset(path.name, path.read_bytes()) if path.suffix == ".zip" else path)
    data.headline(lab.inspect_dataset("own").info)


def language_configs():
    experts = {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 256}
    tower = {"model_type": "clip_vision_model", "hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 2}
    tower |= {"num_attention_heads": 4, "image_size": 224, "patch_size": 14}
    configs = {
        "plain": DECODER,
        "experts": DECODER | experts,
        "unlisted": DECODER | {"model_type": "novel"},
        "quantised": DECODER | {"quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 128}},
        "vision": {"model_type": "llava", "text_config": DECODER, "vision_config": tower},
    }
    adapter = {"peft_type": "LORA", "base_model_name_or_path": "base", "r": 8, "target_modules": ["q_proj", "v_proj"]}
    samples = {name: {f"{name}/config.json": json.dumps(config).encode()} for name, config in configs.items()}
    with_base = {"adapter/adapter_config.json": adapter, "adapter/base/config.json": DECODER}
    return samples | {"adapter": {name: json.dumps(config).encode() for name, config in with_base.items()}}


def predict_model(path):
    cases = path.with_name("cases.csv")
    cases.write_text(
        f"model,gpu,batch_size,seq_len,method,training\n{path},RTX 4090,1,64,lora,true\n{path},RTX 4090,1,64,,false\n"
    )
    rows = predict_table(cases).rows
    json.dumps(rows, allow_nan=False)
    if not any(row["pred_peak_mib"] for row in rows):
        raise lab.InputError(rows[0]["note"])


def case_tables():
    return _singly({"cases.csv": CASES.encode()})


def predict_cases(path):
    json.dumps(predict_table(path).rows, allow_nan=False)


def price_files():
    names = ("prices.json", "currency.json")
    return {"home": {f"home/{name}": (FROZEN / "home" / name).read_bytes() for name in names}}


def advise_with_prices(path):
    for file in path.glob("*.json"):
        file.replace(paths.home() / file.name)
    prices.load_prices()
    money.currency()
    printed("advise --model 'SmolLM2 135M' --engine llama.cpp --gpu 4090 --budget 2000")


def bundle_files():
    return _singly({"bundle.zip": (FROZEN / "bundle.zip").read_bytes()})


def import_bundle(path):
    _use(lab.import_file(path))


def event_logs():
    return _singly({log.name: log.read_bytes() for log in sorted(FROZEN.glob("home/runs/*.jsonl"))})


def recover_log(path):
    """What a worker or a rebuild does with a log, without a new database for each."""
    run = events.advance(events.read_run(path), [events.Ended(status="interrupted")])
    _use(bundles.add_runs([run], []))


READERS = {
    "logs": (logs, import_log),
    "tables": (tables, add_dataset),
    "images": (images, add_dataset),
    "configs": (language_configs, predict_model),
    "cases": (case_tables, predict_cases),
    "prices": (price_files, advise_with_prices),
    "bundles": (bundle_files, import_bundle),
    "events": (event_logs, recover_log),
    "mlflow": (mlflow_databases, import_log),
}


def _use(imported):
    """What was let in must then be fit to show, to compare, and to pass on."""
    try:
        for run_id in imported.imported:
            _show(run_id)
        if imported.studies:
            comparisons.verdicts(comparisons.analyse(history.get_runs(imported.imported)))
        if imported.imported:
            bundles.bundle_bytes(imported.imported)
    except lab.InputError as error:
        raise AssertionError("it was imported, and cannot be used") from error


def _show(run_id):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        for as_json in (False, True):
            views.print_run(lab.get_run(run_id), as_json=as_json)


def _files(folder, name):
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return {f"{name}/{file.relative_to(folder)}": file.read_bytes() for file in files}


def _singly(files):
    return {name: {name: raw} for name, raw in files.items()}

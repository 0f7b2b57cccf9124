"""What people call the models, datasets and devices that a spec names briefly."""

from mlhw.workloads.registry import REGISTRY

UNKNOWN_DEVICE = "Device not stated"  # of an imported table that names none
_DATASETS = {
    "digits": "Digits",
    "iris": "Iris",
    "mnist": "MNIST",
    "fashion-mnist": "Fashion-MNIST",
    "cifar10": "CIFAR-10",
    "tokens": "Synthetic tokens",
    "random-rows": "Synthetic rows",
}


def short_name(model_or_dataset: str) -> str:
    """A model or dataset without the folders of its path."""
    return model_or_dataset.rstrip("/").rpartition("/")[2]


def model_title(name: str) -> str:
    if name.startswith("mlp:"):
        return f"MLP {name.removeprefix('mlp:').strip('*-')}".strip()
    return REGISTRY[name].title if name in REGISTRY else short_name(name)


def dataset_title(name: str) -> str:
    return _DATASETS.get(name) or short_name(name)


def job_title(model: str, dataset: str) -> str:
    return f"{model_title(model)} on {dataset_title(dataset)}"


def device_title(device: str) -> str:
    return {"cpu": "CPU", "mps": "Apple GPU"}.get(device) or f"GPU {device.partition(':')[2]}"

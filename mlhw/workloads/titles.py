"""What people call the models, datasets and devices that a spec names briefly."""

UNKNOWN_DEVICE = "Device not stated"  # of an imported table that names none
CLASSICAL = {
    "logistic": "Logistic regression",
    "tree": "Decision tree",
    "forest": "Random forest",
    "knn": "k-nearest neighbours",
    "svm": "SVM",
}
_MODELS = {
    "mlp": "MLP",
    "smallcnn": "SmallCNN",
    "lstm": "LSTM",
    "transformer": "Small transformer",
    "torchvision:resnet18": "ResNet-18",
    "torchvision:resnet50": "ResNet-50",
    "torchvision:resnet152": "ResNet-152",
    "torchvision:vgg16": "VGG-16",
    "torchvision:densenet121": "DenseNet-121",
    "torchvision:mobilenet_v2": "MobileNetV2",
    "torchvision:mobilenet_v3_small": "MobileNetV3 small",
    "torchvision:vit_b_16": "ViT-B/16",
    "transformers:bert-base": "BERT-base",
    "transformers:gpt2": "GPT-2",
    "torchvision:mobilenet_v3_large": "MobileNetV3 large",
    "torchvision:vit_l_16": "ViT-L/16",
    "transformers:bert-large": "BERT-large",
    "transformers:gpt2-medium": "GPT-2 medium",
    "transformers:gpt2-large": "GPT-2 large",
    "transformers:gpt2-xl": "GPT-2 XL",
    **CLASSICAL,
}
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
    return _MODELS.get(name) or short_name(name)


def dataset_title(name: str) -> str:
    return _DATASETS.get(name) or short_name(name)


def job_title(model: str, dataset: str) -> str:
    return f"{model_title(model)} on {dataset_title(dataset)}"


def device_title(device: str) -> str:
    return {"cpu": "CPU", "mps": "Apple GPU"}.get(device) or f"GPU {device.partition(':')[2]}"

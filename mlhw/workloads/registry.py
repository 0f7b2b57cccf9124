"""The one list of the models that mlhw knows by name. Forms, checks, the engine and the advisor all read it.

A new built-in model needs an entry here, and its builder: a network's in mlhw/engine/models/builtin.py, a scikit-learn
model's in mlhw/engine/training/classical.py.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from mlhw.workloads.dataset_info import DataKind

Family = Literal["builtin", "mlp", "classical", "torchvision", "timm", "transformers", "file"]
Shape = tuple[int, ...]

VOCABULARY = 1_000  # of `lstm` and `transformer`
SEQUENCE_WIDTH = 128  # of the same two
TABLES_OR_IMAGES: tuple[DataKind, ...] = ("tabular", "image")


class Size(NamedTuple):
    """A lower bound on a network's size, known without building it."""

    parameters: int = 0
    saved_bytes: int = 0  # what one sample's float32 forward pass keeps for the backward one


@dataclass(frozen=True)
class Model:
    name: str
    title: str
    takes: tuple[DataKind, ...]
    family: Family = "builtin"
    learns: Literal["classes", "quantities", "both"] = "both"
    builder: str | None = None  # of a built-in network: a function of (input_shape, n_classes) in engine's builtin.py
    usual_dataset: str | None = None  # what the advisor assumes of a network that takes its shape from the data
    own_shape: Shape = (3, 224, 224)  # of one image or row, where there is no dataset
    smallest_px: int = 1
    vocabulary: int | None = None
    least_size: Callable[[Shape], Size] | None = None  # lets a job that cannot fit be refused before it is queued
    smaller: str | None = None  # the next smaller relative, which the advisor offers where this one does not fit
    in_forms: bool = True  # offered for training. Any other name works when typed
    shipped: bool = False  # scripts/ship_profiles.py traces it beforehand; otherwise its first prediction does
    shipped_seq_lens: tuple[int, ...] = ()

    @property
    def classical(self) -> bool:
        return self.family == "classical"

    @property
    def published(self) -> bool:
        return self.family in ("torchvision", "timm", "transformers")

    @property
    def name_in_family(self) -> str:
        """The part after the prefix: resnet50 of torchvision:resnet50."""
        return self.name.partition(":")[2]


def _small_cnn_size(shape: Shape) -> Size:
    channels, height, width = shape
    pooled = 64 * (height // 4) * (width // 4)
    # Each convolution's output is kept, and so is each pooling's.
    return Size(pooled * 128, 4 * ((channels + 32 + 8 + 16) * height * width + pooled))


def _sequence_model(name: str, title: str, builder: str, *, saved_states: int) -> Model:
    """A network that reads tokens or an image's rows, and keeps `saved_states` vectors for each."""

    def least_size(shape: Shape) -> Size:
        steps = shape[1] if len(shape) == 3 else shape[0]
        return Size(saved_bytes=4 * steps * SEQUENCE_WIDTH * saved_states)

    return Model(
        name, title, ("tokens", "image"), builder=builder, usual_dataset="tokens", vocabulary=VOCABULARY,
        least_size=least_size, shipped=True,
    )  # fmt: skip


def _torchvision(name: str, title: str, *, smaller: str | None = None, in_forms: bool = True) -> Model:
    relative = f"torchvision:{smaller}" if smaller else None
    return Model(
        f"torchvision:{name}", title, ("image",), "torchvision", smaller=relative, in_forms=in_forms, shipped=True
    )


def _transformers(
    name: str, title: str, seq_lens: tuple[int, ...], *, smaller: str | None = None, in_forms: bool = True
) -> Model:
    relative = f"transformers:{smaller}" if smaller else None
    return Model(
        f"transformers:{name}", title, ("tokens",), "transformers", smaller=relative, in_forms=in_forms, shipped=True,
        shipped_seq_lens=seq_lens,
    )  # fmt: skip


_BERT_LENGTHS, _GPT_LENGTHS = (128, 256, 384, 512), (128, 256, 384, 512, 1024)
_ENTRIES = (
    Model("mlp", "MLP", TABLES_OR_IMAGES, "mlp", usual_dataset="digits", shipped=True),
    Model(
        "smallcnn", "SmallCNN", ("image",), builder="small_cnn", usual_dataset="mnist", own_shape=(1, 28, 28),
        smallest_px=4, least_size=_small_cnn_size, shipped=True,
    ),
    _sequence_model("lstm", "LSTM", "Lstm", saved_states=2),
    _sequence_model("transformer", "Small transformer", "Transformer", saved_states=24),
    _torchvision("resnet18", "ResNet-18"),
    _torchvision("resnet50", "ResNet-50", smaller="resnet18"),
    _torchvision("resnet152", "ResNet-152", smaller="densenet121"),
    _torchvision("vgg16", "VGG-16", smaller="resnet18"),
    _torchvision("densenet121", "DenseNet-121", smaller="resnet50"),
    _torchvision("mobilenet_v2", "MobileNetV2", smaller="mobilenet_v3_large"),
    _torchvision("mobilenet_v3_small", "MobileNetV3 small"),
    _torchvision("mobilenet_v3_large", "MobileNetV3 large", smaller="mobilenet_v3_small", in_forms=False),
    _torchvision("vit_b_16", "ViT-B/16"),
    _torchvision("vit_l_16", "ViT-L/16", smaller="vit_b_16", in_forms=False),
    _transformers("bert-base", "BERT-base", _BERT_LENGTHS),
    _transformers("bert-large", "BERT-large", _BERT_LENGTHS, smaller="bert-base", in_forms=False),
    _transformers("gpt2", "GPT-2", _GPT_LENGTHS),
    _transformers("gpt2-medium", "GPT-2 medium", _GPT_LENGTHS, smaller="gpt2", in_forms=False),
    _transformers("gpt2-large", "GPT-2 large", _GPT_LENGTHS, smaller="gpt2-medium", in_forms=False),
    _transformers("gpt2-xl", "GPT-2 XL", _GPT_LENGTHS, smaller="gpt2-large", in_forms=False),
    Model("linear", "Linear regression", TABLES_OR_IMAGES, "classical", learns="quantities"),
    Model("logistic", "Logistic regression", TABLES_OR_IMAGES, "classical", learns="classes"),
    Model("tree", "Decision tree", TABLES_OR_IMAGES, "classical"),
    Model("forest", "Random forest", TABLES_OR_IMAGES, "classical"),
    Model("knn", "k-nearest neighbours", TABLES_OR_IMAGES, "classical"),
    Model("svm", "SVM", TABLES_OR_IMAGES, "classical"),
)  # fmt: skip

REGISTRY = {model.name: model for model in _ENTRIES}
MODELS = {model.name: model for model in _ENTRIES if model.in_forms}
PUBLISHED_MODELS = tuple(model for model in _ENTRIES if model.published)


def is_classical(name: str) -> bool:
    """Whether this is a scikit-learn model, which has no epochs and runs on the CPU alone."""
    return name in REGISTRY and REGISTRY[name].classical


def needs_quantity(name: str) -> bool:
    """Whether this model learns only quantities, so that a target of a few whole numbers is taken for one."""
    return name in REGISTRY and REGISTRY[name].learns == "quantities"


def full_name(typed: str) -> str:
    """The model that a title or a short name means, such as BERT-base or resnet50. Other names stay as typed."""
    spelling = typed.strip().lower().removesuffix("-uncased")
    for model in _ENTRIES:
        if spelling in (model.name, model.title.lower(), model.name_in_family or model.name):
            return model.name
    return typed.strip()


def smaller_relatives(name: str) -> list[str]:
    """The models of the same kind that take less memory, from the largest to the smallest."""
    smaller = REGISTRY[name].smaller if name in REGISTRY else None
    return [smaller, *smaller_relatives(smaller)] if smaller else []

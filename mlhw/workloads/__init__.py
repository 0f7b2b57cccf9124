"""What can be run: the models, the data that each takes, the benchmarks and the loop's options. No torch."""

from mlhw.workloads.checks import check_pair, check_tokens, models_for
from mlhw.workloads.fingerprints import model_fingerprint
from mlhw.workloads.mlp import mlp_widths
from mlhw.workloads.names import model_info, own_input_shape, with_absolute_path
from mlhw.workloads.registry import MODELS, is_classical
from mlhw.workloads.users_code import is_users_code, runs_users_code
from mlhw.workloads.zoo import is_like_bert, missing_package, require_package, torchvision_models, transformers_config

__all__ = [
    "MODELS", "check_pair", "check_tokens", "is_classical", "is_like_bert", "is_users_code", "missing_package",
    "mlp_widths", "model_fingerprint", "model_info", "models_for", "own_input_shape", "require_package",
    "runs_users_code", "torchvision_models", "transformers_config", "with_absolute_path",
]  # fmt: skip

import json

import pytest

SMALL_LLAMA = {
    "model_type": "llama", "architectures": ["LlamaForCausalLM"], "hidden_size": 512, "intermediate_size": 1536,
    "num_hidden_layers": 4, "num_attention_heads": 8, "num_key_value_heads": 2, "vocab_size": 8000,
    "max_position_embeddings": 1024,
}  # fmt: skip


@pytest.fixture
def small_llama():
    return dict(SMALL_LLAMA)


@pytest.fixture
def written(tmp_path):
    """Writes a configuration, and returns its path."""

    def write(name, config):
        file = tmp_path / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(config))
        return str(file)

    return write

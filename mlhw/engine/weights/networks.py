"""Keep the weights of a trained network."""

from pathlib import Path

import torch
from safetensors.torch import save_file

from mlhw import workloads
from mlhw.engine.loop.epochs import Loop
from mlhw.engine.weights import saving
from mlhw.engine.weights.architectures import architecture_of
from mlhw.errors import InputError
from mlhw.events import EventWriter
from mlhw.results import Notice

_EDITED = Notice(
    code="model_edited",
    text="The model's file changed during the run. The copy beside the weights is the new one, and may not fit them.",
)


def keep_network(loop: Loop, log: EventWriter) -> None:
    """Save the last epoch's weights, or log why they were not saved. Call it before any further step."""
    if loop.schedule.rank:  # every rank has the same weights
        return
    with saving.noticing_failure(log):
        model, info = loop.eager.module, loop.setup.data  # as it was built, inside any wrapper of the loop's
        assert info is not None
        state = model.state_dict()
        if others := [name for name, value in state.items() if not isinstance(value, torch.Tensor)]:
            raise InputError(f"the model's {others[0]} is not a tensor, and safetensors holds only tensors.")

        def write(path: Path) -> None:
            save_file(_plain(state), path, metadata={"format": "pt"})

        n_bytes = sum(tensor.nbytes for tensor in state.values())
        saving.save(log, info, loop.preprocessing, architecture_of(model, loop.spec, info), n_bytes, write)
        if workloads.model_fingerprint(loop.spec.model) != loop.setup.model_fingerprint:
            log.write(_EDITED)


def _plain(state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Each tensor on the CPU, in the default layout and with its own memory, so that tied weights keep both names."""
    plain, seen = {}, set()
    for name, tensor in state.items():
        tensor = tensor.cpu().contiguous()
        storage = tensor.untyped_storage()
        is_shared = storage.data_ptr() in seen or storage.nbytes() != tensor.nbytes
        plain[name] = tensor.clone() if is_shared else tensor
        seen.add(plain[name].untyped_storage().data_ptr())
    return plain

"""What the advice on a language model holds, beyond the advice on any job."""

from mlhw.advisor.answers import MemoryParts
from mlhw.predictor.capacity import MemoryFit
from mlhw.predictor.language.generation.speed import Speed
from mlhw.predictor.language.jobs import Method
from mlhw.spec import Record


class Plan(Record):
    """A way to do a fine-tune on one kind of GPU: a cell of the grid, or the remedy for a job that does not fit."""

    gpu: str
    method: Method
    fit: MemoryFit
    peak_mib: float  # on each GPU
    n_gpus: int = 1
    micro_batch: int
    changes: tuple[str, ...] = ()  # phrases on how it differs from the job as asked
    tokens_per_s: float | None = None  # these four are None where nothing fits
    job_s: float | None = None
    job_low_s: float | None = None
    job_high_s: float | None = None
    run_usd: float | None = None  # None too where the GPU is neither owned nor for rent
    owned: bool = False
    slowdown: float | None = None  # its time over that of the job as asked, had that fitted
    free: bool = False  # a free notebook has this GPU, and the job is short enough for one
    memory: MemoryParts | None = None  # None where its weights and state alone are too much, as `peak_mib` then is
    logits_mib: float = 0
    host_mib: float = 0  # RAM that offloading takes


class FineTuneAdvice(Record):
    method: Method
    trainable_parameters: int
    active_parameters: int
    tokens: int  # over all the epochs
    tokens_per_s: float | None = None  # on the GPU in focus
    logits_mib: float  # the part of the activations that is the scores over the vocabulary, with their copies
    host_mib: float = 0  # RAM that offloading takes
    remedy: Plan | None = None  # where the job as asked does not fit the GPU in focus
    grid: tuple[Plan, ...] = ()  # each method on a few GPUs
    code: str = ""  # the transformers and peft settings of the remedy, or else of the job


class Serving(Record):
    """A model as one engine runs it on one kind of GPU."""

    gpu: str
    engine: str
    quantisation: str
    n_gpus: int = 1
    fit: MemoryFit
    weights_mib: float
    cache_mib: float  # keys and values
    buffers_mib: float = 0  # activations and the engine's own, with the allocator's reserve
    context_mib: float = 0  # the driver's
    peak_mib: float  # on each GPU, as all the sizes are
    peak_low_mib: float = 0
    peak_high_mib: float = 0
    usable_mib: float
    longest_context: int  # tokens in each sequence. 0 where the weights do not fit
    prompt: Speed | None = None  # these three are None where it does not fit, or the engine does not run on the GPU
    generated: Speed | None = None
    first_token_s: float | None = None
    sequences: int = 1
    context: int = 0  # tokens in each sequence: the prompt's, its images' and the answer's
    changes: tuple[str, ...] = ()  # phrases on how a remedy differs from the job as asked
    usd_per_million_tokens: float | None = None  # generated ones. None where the GPU is neither owned nor for rent
    owned: bool = False
    refusal: str | None = None  # why the engine or the format does not run on the GPU, whatever its memory
    notes: tuple[str, ...] = ()  # above all, what no published reading covers


class RunningAdvice(Record):
    active_parameters: int
    focus: Serving  # as asked, on the GPU asked about or else the one recommended
    remedy: Serving | None = None  # where that does not fit
    engines: tuple[Serving, ...] = ()  # each engine on that GPU
    grid: tuple[Serving, ...] = ()  # a few quantisations on a few GPUs
    gpus: tuple[Serving, ...] = ()  # as asked, on every GPU

"""From a question to the work that it is about: look up its stored run, its model and its dataset."""

import re
from collections import Counter

from mlhw import datasets, workloads
from mlhw.advisor import models, script_work
from mlhw.advisor.assumptions import workload_of
from mlhw.advisor.language import running_work, settings
from mlhw.advisor.language.fine_tune_work import fine_tune_workload
from mlhw.advisor.question import Question, Workload
from mlhw.errors import InputError
from mlhw.lab.estimates import script_profiles
from mlhw.lab.runs import history
from mlhw.machine.snapshot import snapshot
from mlhw.predictor.catalog import GpuSpec, assumed_of_chip, find_gpu, gpu_of_card, gpu_of_mac, gpus, name_of_mac
from mlhw.results import Machine, Run
from mlhw.spec import RunSpec
from mlhw.workloads.dataset_info import DatasetInfo
from mlhw.workloads.language import names
from mlhw.workloads.language.shape import LanguageModel
from mlhw.workloads.registry import Model

_SIZE_ALONE = re.compile(r"(?:an? )?(\d{1,3}) ?gi?b?(?: (?:card|gpu|vram|of vram))?", re.IGNORECASE)
_MOST_CARDS_LISTED = 12


def language_model_of(question: Question) -> LanguageModel | None:
    """The model of a question that the language predictor answers, or None for any other question."""
    typed = question.model
    if typed is None:
        return None
    if settings.language_settings(question):
        return (
            names.language_model(typed) if names.needs_language_path(typed) or names.is_language_model(typed) else None
        )
    # With a dataset or a run, the question is about what `mlhw run` would train, which is what the tracer sees.
    if (question.dataset or question.run) and typed.strip().startswith(names.PREFIX):
        return None
    return names.language_model(typed) if names.needs_language_path(typed) else None


def own_gpus(question: Question, machine: Machine) -> list[GpuSpec]:
    """The GPUs in hand: the one that is said to be owned, and those of which this machine has enough."""
    if (question.gpu or "").strip().lower() == "cpu":
        raise InputError(
            "--gpu names a GPU, so leave it out. This CPU is judged anyway, except for language models, which are not "
            "predicted on a CPU."
        )
    _refuse_a_size_alone(question.gpu or "")
    named = find_gpu(question.gpu) if question.gpu else None
    if named and not named.vram_gb:
        raise InputError(f"The {named.name} is an integrated GPU with no memory of its own, so it cannot be judged.")
    if question.owned and named is None:
        raise InputError("--owned needs the GPU's name, as in --gpu 'rtx 3060' --owned.")
    installed = [gpu for gpu in (*map(gpu_of_card, machine.gpus), gpu_of_mac(machine)) if gpu]
    if named and question.owned:
        installed = [gpu for gpu in installed if not _describes_better(named, gpu)]
    counts = Counter(gpu.name for gpu in installed)
    found = [
        named if question.owned else None,
        *(gpu for gpu in installed if counts[gpu.name] >= (question.n_gpus or 1)),
    ]
    return list({gpu.name: gpu for gpu in found if gpu}.values())


def _refuse_a_size_alone(typed: str) -> None:
    """People know their card as "a 12 GB card", but those of one size differ several times over in speed."""
    if size := _SIZE_ALONE.fullmatch(typed.strip()):
        alike = [gpu for gpu in gpus() if gpu.vram_gb == int(size[1]) and gpu.supported]
        listed = ", ".join(gpu.title for gpu in sorted(alike, key=lambda gpu: not gpu.buyable)[:_MOST_CARDS_LISTED])
        among = f" Among those with {size[1]} GB are: {listed}." if listed else ""
        raise InputError(f"Cards of {size[1]} GB differ in speed, so name yours, as nvidia-smi shows it.{among}")


def _describes_better(named: GpuSpec, installed: GpuSpec) -> bool:
    """Whether an owner's name is for this machine's GPU, with the cores or the watts that the machine does not tell."""
    if named.is_mac:
        return installed.is_mac and (named.architecture, named.vram_gb) == (installed.architecture, installed.vram_gb)
    return named.power is not None and named.power.card == installed.name


def assumed_of_macs(question: Question, machine: Machine) -> list[str]:
    """What is assumed of the Mac that is named, and of this machine if it is one, as phrases."""
    phrases = assumed_of_chip(question.gpu or "")
    if (name := name_of_mac(machine)) and gpu_of_mac(machine) in own_gpus(question, machine):
        phrases += assumed_of_chip(name)
    return phrases


def check_script_question(question: Question) -> None:
    """Refuse the flags that can apply to no script."""
    way_out = "Leave it out: a script is traced as it trains, with any LoRA or 4-bit layers that it has."
    settings.refuse_language_settings(question, "a script", way_out)
    script_work.check_question(question)


def workload_for(question: Question) -> Workload:
    """The job that a question means. Nothing is traced."""
    run = history.get_run(question.run) if question.run else None
    if run and run.spec.script:
        check_script_question(question)
        return script_work.script_workload(question, script_profiles.profile_of_run(run, may_trace=False), run)
    if language := language_model_of(question):
        settings.checked(question, language)
        if settings.asks_to_run(question):
            named = find_gpu(question.gpu) if question.gpu else None
            return running_work.workload_of(question, language, named)
        return fine_tune_workload(question, language, own_gpus(question, snapshot()))
    name = workloads.with_absolute_path(models.name_of(_model_named(question, run)))
    _refuse_language_settings(question, name)
    if models.parameter_count(name):
        return workload_of(question, name, None, None)
    model = workloads.model_info(name)
    if question.seq_len and "tokens" not in model.takes:
        raise InputError(f"{model.title} does not read tokens, so a sequence length does not apply. Leave it out.")
    if question.image_size and "image" not in model.takes:
        raise InputError(f"{model.title} does not read images, so an image size does not apply. Leave it out.")
    data = _data_of_run(question, run) if run and not question.dataset else _data_named(question, model)
    if data:
        workloads.check_pair(RunSpec(model=name), data)
    return workload_of(question, name, data, run)


def _refuse_language_settings(question: Question, name: str) -> None:
    if question.model is None:
        settings.refuse_language_settings(
            question, "a stored run", "Leave it out, or name the model in the run's place."
        )
    elif settings.language_settings(question):
        way_out = "It is for decoder-only language models, such as Llama 3.1 8B. Leave it out, or name one."
        subject = "a model whose layers are unknown" if models.parameter_count(name) else models.title_of(name)
        settings.refuse_language_settings(question, subject, way_out)


def _model_named(question: Question, run: Run | None) -> str:
    if run and run.spec.task not in ("train", "probe"):
        raise InputError(f"Run {run.id} is a benchmark, not a training job. Name a model instead.")
    if question.model:
        return question.model
    if run is None:
        raise InputError("Name a model, such as --model torchvision:resnet50, a --script, or a stored run with --run.")
    if workloads.is_users_code(run.spec.model):
        raise InputError(
            f"Run {run.id} used a Python file, which a stored run may not start. Add --model {run.spec.model}."
        )
    return run.spec.model


def _data_of_run(question: Question, run: Run) -> DatasetInfo:
    """As the run recorded it, where it did: it may come from another machine, so its dataset need not be here."""
    data = run.setup.data if run.setup else None
    if data is None:
        image_size, seq_len = question.image_size or run.spec.image_size, question.seq_len or run.spec.seq_len
        return datasets.describe_for(run.spec.but(image_size=image_size, seq_len=seq_len))
    if question.image_size and data.kind == "image":
        return data.but(input_shape=(data.input_shape[0], question.image_size, question.image_size))
    if question.seq_len and data.kind == "tokens":
        return data.but(input_shape=(question.seq_len,))
    return data


def _data_named(question: Question, model: Model) -> DatasetInfo | None:
    usual = "mnist" if model.usual_dataset == "tokens" and question.image_size else model.usual_dataset
    name = question.dataset or usual
    if name is None:
        return None
    sizes = question.model_dump(include={"image_size", "seq_len"})
    return datasets.describe_for(RunSpec(model=model.name, dataset=name, target=question.target, **sizes))

"""The whole answer to a question about running a language model."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import log

from mlhw.advisor import advice, free
from mlhw.advisor.advice import Advice, Choice, Situation
from mlhw.advisor.answers import GpuAnswer
from mlhw.advisor.decision import Decision
from mlhw.advisor.language import running_remedies, running_work
from mlhw.advisor.language.running_headlines import worded
from mlhw.advisor.language.running_offers import Pricer, varied
from mlhw.advisor.language_records import RunningAdvice
from mlhw.advisor.question import Question, Workload
from mlhw.advisor.reasons import takes
from mlhw.errors import InputError
from mlhw.predictor.catalog import GpuSpec, find_gpu, gpus_and_macs
from mlhw.predictor.language.generation.engines import ENGINES, LLAMA_CPP, Engine
from mlhw.predictor.language.generation.formats import reads
from mlhw.predictor.language.generation.prediction import GenerationPrediction, notes_on_the_job
from mlhw.predictor.language.generation.setting import setting_of
from mlhw.predictor.language.jobs import Generation
from mlhw.workloads.language.shape import LanguageModel

# The grid's GPUs beside those in question, and the formats that it leaves out to stay narrow.
GRID_GPUS = ("RTX 3060 12 GB", "RTX 4090", "RTX 5090", "H100 SXM5 80 GB", "M4 Pro 20-core 48 GB")
_NOT_IN_THE_GRID = ("Q6_K", "Q5_K_M", "Q2_K")
WORTH_BATCHING_S = 6 * 3600
_IN_RAM_NOTE = "llama.cpp can also keep some layers or experts in RAM. That is slower, and is not predicted."

Predictions = Mapping[str, GenerationPrediction]


def running_advice(question: Question, model: LanguageModel, here: Situation) -> Advice:
    """Predict the run on every GPU, price each way to get it done, decide, and say what makes it fit."""
    named = find_gpu(question.gpu) if question.gpu else None
    work = running_work.workload_of(question, model, named)
    assert isinstance(work.job, Generation)
    setting = setting_of(model, work.job)
    if named and (refusal := setting.refusal(named)):
        raise InputError(refusal)
    # A slice in this machine comes last, to replace a namesake: its memory is known.
    gpus = {gpu.name: gpu for gpu in (*gpus_and_macs(), named, *here.own_gpus) if gpu}
    predictions = {name: GenerationPrediction(setting, gpu) for name, gpu in gpus.items() if not setting.refusal(gpu)}

    pricer = Pricer(question, work, here)
    cards = {name: pricer.answer(found) for name, found in predictions.items() if not found.gpu.is_mac}
    choice = pricer.choose(predictions.values(), cards)
    asked = _in_focus(predictions, named, here, choice.decision)
    changed = None if asked.fit == "yes" else running_remedies.mildest(asked)
    running = RunningAdvice(
        active_parameters=model.active_parameters,
        focus=pricer.serving(asked),
        remedy=pricer.serving(changed, running_remedies.changes_between(asked, changed)) if changed else None,
        engines=tuple(pricer.serving(_in_engine(asked, engine)) for engine in _engines(asked)),
        grid=tuple(pricer.serving(cell) for cell in _grid(asked, predictions, here, choice.decision)),
        gpus=tuple(pricer.serving(found) for found in predictions.values()),
    )

    decision = worded(choice, question, work, running.focus, running.remedy)
    notes = _free_tip(cards, work, question, here, choice)
    notes += [*model.notes, *running_work.passed_over(question, setting), *_on_the_fit(asked, changed)]
    notes += [refusal for gpu in here.own_gpus if (refusal := setting.refusal(gpu))]
    if question.samples and question.batch_size is None and pricer.timing(asked).job_s > WORTH_BATCHING_S:
        notes.append("That is one prompt at a time. Several at once, with --batch-size, take far less time and money.")
    notes += [*decision.caveats, *advice.host_tip(decision, question, here.prices)]
    # Whether PyTorch runs on a card in hand is said above if it matters.
    found = advice.assembled(question, work, cards, Choice(choice.offers, decision), replace(here, own_gpus=()), notes)
    return found.model_copy(
        update={
            "summary": running_work.summary_of(setting, work),
            "assumptions": running_work.assumed_for_running(question, setting, work),
            "parameters": model.parameters,
            "focus": pricer.answer(asked),
            "running": running,
        }
    )


def _free_tip(
    cards: Mapping[str, GpuAnswer], work: Workload, question: Question, here: Situation, choice: Choice
) -> list[str]:
    """A notebook can work through a batch of prompts, but is no place to serve a model, so it is never the advice."""
    offers = free.free_offers(cards, work, question, here.prices, choice.offers)
    if not offers or choice.decision.action == "own":
        return []
    return [f"To try it you need not pay: {free.title_of(offers[0])} would do this work in {takes(offers[0])}."]


def _in_focus(
    predictions: Predictions, named: GpuSpec | None, here: Situation, decision: Decision
) -> GenerationPrediction:
    """On the GPU asked about, else the best in hand, else the one advised, else the largest there is."""
    if named:
        return predictions[named.name]
    if own := [predictions[gpu.name] for gpu in here.own_gpus if gpu.name in predictions]:
        return max(own, key=lambda found: found.generated.per_s if found.fit == "yes" else -1 / found.usable_mib)
    offer = decision.choice or decision.rent or decision.buy
    if offer and offer.gpu:
        return varied(predictions[offer.gpu], n_gpus=offer.time.n_gpus)
    return max((found for found in predictions.values() if found.gpu.supported), key=lambda found: found.usable_mib)


def _engines(asked: GenerationPrediction) -> Iterable[Engine]:
    return dict.fromkeys((asked.setting.engine, *ENGINES))


def _in_engine(asked: GenerationPrediction, engine: Engine) -> GenerationPrediction:
    """The job in another engine: in the same format if it reads that, or else in its own of the nearest size."""
    if engine == asked.setting.engine:
        return asked
    names = [asked.quantisation] if reads(engine, asked.setting.format) else engine.ladder
    others = [varied(asked, engine=engine.name, quantisation=name) for name in names]
    others = [found for found in others if found.setting.refusal(found.gpu) is None] or others
    return min(others, key=lambda found: abs(log(found.setting.weights.total / asked.setting.weights.total)))


def _grid(
    asked: GenerationPrediction, predictions: Predictions, here: Situation, decision: Decision
) -> list[GenerationPrediction]:
    """A few formats, the largest first, on a few GPUs, those in question first."""
    advised = [offer.gpu for offer in (decision.choice, decision.rent) if offer and offer.gpu]
    names = [*(gpu.name for gpu in here.own_gpus), *advised, *(find_gpu(name).name for name in GRID_GPUS)]
    others = [predictions[name] for name in dict.fromkeys(names) if name in predictions and name != asked.gpu.name]
    ladder = [name for name in asked.setting.engine.ladder if name not in _NOT_IN_THE_GRID]
    if asked.setting.format.experts_only:
        ladder = ladder[:1]  # such weights are published small, and are not quantised again
    formats = sorted(
        dict.fromkeys((*ladder, asked.quantisation)),
        key=lambda name: -varied(asked, quantisation=name).setting.weights.total,
    )
    return [varied(found, quantisation=name) for found in (asked, *others) for name in formats]


def _on_the_fit(asked: GenerationPrediction, changed: GenerationPrediction | None) -> list[str]:
    notes = []
    if changed and asked.fit == "no":  # the remedy's notes are the ones shown, but these may say why it was needed
        notes += [note for note in notes_on_the_job(asked.setting) if note not in changed.notes]
    if changed and changed.quantisation != asked.quantisation and changed.quantisation in running_remedies.LOSSY:
        notes.append(f"Answers in {changed.quantisation} are clearly worse, so try a smaller model too.")
    if asked.fit == "no" and asked.setting.engine == LLAMA_CPP and asked.gpu.market != "system":
        notes.append(_IN_RAM_NOTE)
    return notes

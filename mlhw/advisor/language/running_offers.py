"""A language model's run on each GPU as the advisor's records, with its prices."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import ceil

from mlhw.advisor.advice import Choice, Situation, choose_with_purchases
from mlhw.advisor.answers import GpuAnswer, MemoryParts, Timing, counts_of, timing_from_epoch
from mlhw.advisor.language_records import Serving
from mlhw.advisor.offers import Offer, at_home, rental_of
from mlhw.advisor.question import Question, Workload
from mlhw.predictor.language.generation.prediction import GenerationPrediction
from mlhw.predictor.language.generation.setting import setting_of


@dataclass(frozen=True)
class Pricer:
    """Times and prices a prediction for the question's work."""

    question: Question
    work: Workload
    here: Situation

    def owns(self, found: GenerationPrediction) -> bool:
        """Whether the asker has the GPUs, and as many of them."""
        is_own = any(gpu.name == found.gpu.name for gpu in self.here.own_gpus)
        return is_own and found.job.n_gpus == (self.question.n_gpus or 1)

    def timing(self, found: GenerationPrediction) -> Timing:
        """A step is one batch of prompts, read and answered."""
        batch = found.answer
        all_batches = batch * ceil(self.work.samples / found.job.batch_size)
        step_ms = 1000 * batch.seconds
        return timing_from_epoch(all_batches, self.work, n_gpus=found.job.n_gpus, step_ms=step_ms, bound=None)

    def rental(self, found: GenerationPrediction) -> Offer | None:
        return rental_of(found.gpu, self.timing(found), self.question, self.here.prices)

    def offer(self, found: GenerationPrediction) -> Offer | None:
        """The run on the asker's own GPUs, or else on rented ones."""
        if self.owns(found):
            return at_home("own", found.gpu.title, found.gpu, self.timing(found), self.here.prices.running)
        return self.rental(found)

    def serving(self, found: GenerationPrediction, changes: Iterable[str] = ()) -> Serving:
        job, memory = found.job, found.memory
        refusal = found.setting.refusal(found.gpu)
        runs = found.fit != "no" and refusal is None
        offer = self.offer(found) if runs else None
        million_h = 1e6 / (job.batch_size * job.new_tokens) * found.answer.seconds / 3600 if offer else 0
        return Serving(
            gpu=found.gpu.name,
            engine=found.engine,
            quantisation=found.quantisation,
            n_gpus=job.n_gpus,
            fit="no" if refusal else found.fit,
            weights_mib=memory.weights_mib,
            cache_mib=memory.cache_mib,
            buffers_mib=memory.buffers_mib + memory.reserve_mib,
            context_mib=memory.context_mib,
            peak_mib=memory.peak_mib,
            peak_low_mib=memory.low_mib,
            peak_high_mib=memory.high_mib,
            usable_mib=found.usable_mib,
            longest_context=0 if refusal else found.longest_context,
            prompt=found.prompt if runs else None,
            generated=found.generated if runs else None,
            first_token_s=found.first_token.seconds if runs else None,
            sequences=job.batch_size,
            context=found.setting.context,
            changes=tuple(changes),
            usd_per_million_tokens=offer.usd_per_hour * million_h if offer else None,
            owned=self.owns(found),
            refusal=refusal,
            notes=() if refusal else found.notes,
        )

    def answer(self, found: GenerationPrediction) -> GpuAnswer:
        """In the terms of any job: the cache and the buffers are its activations."""
        memory, time = found.memory, self.timing(found)
        return GpuAnswer(
            name=found.gpu.name,
            fit=found.fit,
            peak_mib=memory.peak_mib,
            step_ms=time.step_ms,
            peak_low_mib=memory.low_mib,
            peak_high_mib=memory.high_mib,
            usable_mib=found.usable_mib,
            memory=MemoryParts(
                weights_mib=memory.weights_mib,
                gradients_mib=0,
                optimizer_mib=0,
                activations_mib=memory.cache_mib + memory.buffers_mib,
                reserve_mib=memory.reserve_mib,
                context_mib=memory.context_mib,
            ),
            time=time,
            notes=found.notes,
        )

    def choose(self, predictions: Iterable[GenerationPrediction], cards: Mapping[str, GpuAnswer]) -> Choice:
        """Every priced way to do the work, and the decision among them. `cards` are the answers for all but Macs."""
        offers = []
        for found in predictions:
            if found.fit == "yes" and self.owns(found):
                offers.append(self.offer(found))
            offers.append(self._rental_that_holds(found))
        found_offers = [offer for offer in offers if offer]
        return choose_with_purchases(found_offers, list(cards.values()), self.question, self.work, self.here.prices)

    def _rental_that_holds(self, found: GenerationPrediction) -> Offer | None:
        """As many of the GPU as were asked about, or else the fewest that hold the model."""
        if found.fit == "yes":
            return self.rental(found)
        is_rented = any(rental.gpu == found.gpu.name for rental in self.here.prices.rentals)
        for count in counts_of(found.gpu) if is_rented and self.question.n_gpus is None else ():
            more = varied(found, n_gpus=count)
            if more.fit == "yes" and (offer := self.rental(more)):
                return offer
        return None


def varied(found: GenerationPrediction, **changes: object) -> GenerationPrediction:
    """The prediction for a changed job, even one that the GPU cannot run: see its setting's `refusal`."""
    return GenerationPrediction(setting_of(found.model, found.job.model_copy(update=changes)), found.gpu)

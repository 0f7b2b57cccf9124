"""What must hold of verdicts and times for any job, on the shipped profiles."""

from hypothesis import given, settings
from hypothesis import strategies as st

from mlhw.advisor.answers import answer_for, predictable_gpus
from mlhw.advisor.question import Workload
from mlhw.advisor.remedies import remedies_for
from mlhw.lab.estimates.profiles import profile_for
from mlhw.predictor.capacity import fits, largest_batch, parts_that_fit
from mlhw.predictor.catalog import find_gpu
from mlhw.predictor.job import Job
from mlhw.predictor.prediction import predict

seeded = settings(derandomize=True, max_examples=25, deadline=None, database=None)
jobs = st.builds(
    Job,
    model=st.sampled_from(["torchvision:resnet18", "torchvision:vgg16", "transformers:bert-base"]),
    batch_size=st.integers(1, 1024),
    precision=st.sampled_from(["fp32", "amp"]),
    checkpointing=st.booleans(),
)
cards = st.sampled_from(predictable_gpus())


def work(job):
    return Workload(job=job, title="Model", samples=1_000_000, epochs=2)


@seeded
@given(jobs, cards, st.integers(1, 200))
def test_a_larger_batch_never_needs_less_memory_or_a_shorter_step(job, gpu, more):
    small, large = (
        answer_for(predict(profile_for(job), j, gpu), work(j)) for j in (job, job.but(batch_size=job.batch_size + more))
    )
    assert small.peak_mib <= large.peak_mib + 1e-6
    assert small.step_ms <= large.step_ms


@seeded
@given(jobs, cards)
def test_the_largest_batch_fits_and_the_next_does_not(job, gpu):
    profile = profile_for(job)
    largest = largest_batch(profile, job, gpu)
    assert not largest or fits(profile, job.but(batch_size=largest), gpu)
    assert not fits(profile, job.but(batch_size=largest + 1), gpu)
    assert fits(profile, job, gpu) == (job.batch_size <= largest)


@seeded
@given(jobs, cards)
def test_an_answer_adds_up(job, gpu):
    answer = answer_for(predict(profile_for(job), job, gpu), work(job))
    assert abs(sum(dict(answer.memory).values()) - answer.peak_mib) < 1e-6
    assert answer.fit != "yes" or answer.peak_mib < answer.usable_mib < gpu.vram_gb * 1024
    assert answer.fit != "no" or answer.peak_mib > answer.usable_mib
    for time in (answer.time, *answer.scaling):
        assert time.job_low_s < time.job_s == 2 * time.epoch_s < time.job_high_s
        assert time.job_s * time.n_gpus >= answer.time.job_s * 0.999  # several GPUs never do better than in proportion


@seeded
@given(jobs, cards)
def test_the_accumulation_that_is_advised_fits(job, gpu):
    parts = parts_that_fit(profile_for(job), job, gpu)
    assert parts is None or fits(profile_for(job), job.but(accumulation=parts), gpu)


def test_a_card_is_judged_by_usable_memory_and_not_its_name_plate():
    # An L4 and an RTX 3090 are both sold as 24 GB, but ECC takes a sixteenth of the L4's.
    job = Job(model="torchvision:resnet18")
    assert largest_batch(profile_for(job), job, find_gpu("L4")) < largest_batch(profile_for(job), job, find_gpu("3090"))


def test_remedies_that_do_not_apply_say_so_and_give_no_figures():
    job = Job(model="transformers:gpt2-xl", batch_size=1, precision="amp", checkpointing=True)
    remedies = remedies_for(predict(profile_for(job), job, find_gpu("T4")), work(job), {})
    assert [(remedy.fit, remedy.peak_mib) for remedy in remedies] == [(None, None)] * 6  # with the combination

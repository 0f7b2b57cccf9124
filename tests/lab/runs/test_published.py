import pytest

from mlhw.lab.runs import history, published
from mlhw.lab.studies import comparisons, saved_studies


def test_mnist_reads_as_published():
    found = comparisons.compare("published-mnist-cpu", "published-mnist-gpu")
    assert (round(found.speedup_overall, 3), found.speedup_steady, found.interval) == (1.759, None, None)
    assert "1.76× faster" in found.verdict
    assert "published" in found.verdict
    assert found.accuracy_agrees
    assert "1.2% of the device's published peak" in found.candidate.why


def test_digits_reads_as_published_and_says_that_the_cpus_mean_stands_in():
    found = comparisons.compare("published-digits-cpu", "published-digits-gpu")
    assert (round(found.speedup_steady, 2), round(found.speedup_overall, 2)) == (0.52, 0.23)
    assert "The source gives no steady epoch for CPU (cluster), so its mean stands in." in found.evidence
    assert found.winner is None


def test_they_are_summaries_with_a_source_and_are_not_in_the_store():
    (study,) = published.studies()
    runs = saved_studies.study_runs(study.id)
    assert len(runs) == 4
    for run in runs:
        assert (run.provenance, run.epochs) == ("published", ())
        assert "Agüero" in run.source
        assert {"batch_size", "lr", "threads", "seed"} <= set(run.unstated)
    assert history.list_runs() == []


def test_the_assumed_arithmetic_is_that_of_our_smallcnn():
    first, *rest = 28 * 28 * 32 * 9, 14 * 14 * 64 * 32 * 9, 3136 * 128, 128 * 10  # multiply-adds of each layer
    flops = 2 * (2 * first + 3 * sum(rest))  # the first layer needs no gradient for its input
    assert published.assumed_flops_per_epoch(published.runs()[3]) == pytest.approx(60_000 * flops, rel=0.01)

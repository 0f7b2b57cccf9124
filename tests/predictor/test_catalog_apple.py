import pytest

from mlhw.errors import InputError
from mlhw.predictor.catalog import assumed_of_chip, find_gpu, gpu_of_mac, gpu_of_run, gpus, gpus_and_macs, match_gpu
from mlhw.results import Machine
from tests.made_runs import finished


@pytest.mark.parametrize(
    ("typed", "meant", "assumptions"),
    [
        ("M2 Ultra", "Apple M2 Ultra 60-core 64 GB", 2),
        ("Apple M1 Max 32-core", "Apple M1 Max 32-core 32 GB", 1),
        ("M4 Pro 48GB", "Apple M4 Pro 16-core 48 GB", 1),
        ("MacBook Air M2 16 GB", "Apple M2 8-core 16 GB", 1),
        ("MacBook Pro M3 16GB 512GB SSD", "Apple M3 8-core 16 GB", 1),
        ("m3max 128g", "Apple M3 Max 40-core 128 GB", 0),
        ("M3 MacBook Pro Max 96 GB", "Apple M3 Max 30-core 96 GB", 0),
        ("M3 Pro, 12-core CPU, 18-core GPU, 36GB", "Apple M3 Pro 18-core 36 GB", 0),
        ("M5 Max 36 GB", "Apple M5 Max 36 GB", 0),
        ("rtx 4090", "GeForce RTX 4090", 0),
    ],
)
def test_a_typed_mac_is_found_and_its_gaps_are_named(typed, meant, assumptions):
    assert find_gpu(typed).name == meant
    assert len(assumed_of_chip(typed)) == assumptions


@pytest.mark.parametrize(
    ("typed", "says"),
    [
        ("MacBook Air", "names no Apple chip.*M1 Pro"),
        ("M9 Max", "names no Apple chip"),
        ("M1 or M2", "names no Apple chip"),
        ("M2 48 GB", "M2 8-core with 8, 16, 24 GB"),
        ("M1 Max 10-core", "The cores are the GPU's"),
        ("M5 Max 0 GB", "knows no"),
    ],
)
def test_a_mac_that_does_not_exist_is_refused(typed, says):
    with pytest.raises(InputError, match=says):
        find_gpu(typed)


def test_the_gpu_may_use_only_a_share_of_the_memory():
    assert find_gpu("M1 Max 64 GB").usable_mib == 49_152
    assert find_gpu("M1 Max 32 GB").usable_mib == pytest.approx(21_845, abs=2)


def test_every_listed_gpu_is_found_by_its_own_name():
    assert [find_gpu(gpu.name) for gpu in gpus_and_macs()] == list(gpus_and_macs())


def test_no_chip_is_among_the_cards_of_every_answer():
    assert {gpu.vendor for gpu in gpus()} == {"NVIDIA", "AMD", "Intel"}
    assert {match_gpu(gpu.name) for gpu in gpus_and_macs() if gpu.is_mac} == {None}


@pytest.mark.parametrize("name", ["Tesla M4", "NVIDIA M6", "AWS m5.large", "59 ㎡ of room"])
def test_another_makers_m_is_no_mac(name):
    with pytest.raises(InputError, match="Unknown GPU"):
        find_gpu(name)


@pytest.mark.parametrize(
    ("os", "cpu_model", "gib", "name"),
    [
        ("Darwin 24.1.0 arm64", "Apple M2 Pro", 32, "Apple M2 Pro 16-core 32 GB"),
        ("Darwin 24.1.0 arm64", "Apple M3 Max", 48, "Apple M3 Max 40-core 48 GB"),
        ("Darwin 24.1.0 arm64", "Apple M9", 16, None),
        ("Darwin 24.1.0 arm64", "Apple M1 (Virtual)", 7, None),
        ("Darwin 23.0.0 x86_64", "Apple M2", 16, None),
        ("Linux 6.6.0 aarch64", "Apple M2", 16, None),
    ],
)
def test_a_machine_and_its_runs_on_mps_have_its_chip_only_under_macos(os, cpu_model, gib, name):
    machine = Machine(name="mac", os=os, cpu_model=cpu_model, ram_mib=gib * 1024)
    assert getattr(gpu_of_mac(machine), "name", None) == name
    assert gpu_of_run(finished(device="mps").but(machine=machine)) == gpu_of_mac(machine)
    assert gpu_of_run(finished(device="cpu").but(machine=machine)) is None


def test_figures_in_doubt_are_marked():
    assert "clock is unconfirmed" in find_gpu("M4 Max").notes
    assert "M4 10-core's stands in" in find_gpu("M5").notes
    assert not find_gpu("M1 Max").notes

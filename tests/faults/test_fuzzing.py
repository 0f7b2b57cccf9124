"""The fuzzer's short form."""

import io
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from mlhw import lab, paths
from tests.faults import fuzzing
from tests.faults.mutations import zipped
from tests.faults.readers import READERS

ZIPS = [("logs", "keras.zip"), ("tables", "flats.npz"), ("images", "folders.zip"), ("images", "labelled.zip")]


@pytest.mark.slow
def test_a_damaged_file_is_read_or_clearly_refused():
    """In a process of its own, since it limits that process's memory. MLflow's database alone would take seconds."""
    readers = [name for name in READERS if name != "mlflow"]
    command = [sys.executable, "-m", "tests.faults.fuzzing", "--cases", "25", "--only", *readers]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2], check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" 0 faults") == len(readers)


def test_the_fuzzer_notices_a_refused_file_that_left_something():
    def read(path):
        paths.write_atomically(paths.log_path("abcdefghjk"), path.read_bytes())
        raise lab.InputError("This file is damaged.")

    with pytest.raises(AssertionError, match="a refused file left"):
        fuzzing.attempt(read, "a.csv", {"a.csv": b"1"})


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
@pytest.mark.parametrize(("reader", "name"), ZIPS)
def test_a_zip_whose_members_cannot_be_unpacked_is_refused(reader, name, method):
    make_samples, read = READERS[reader]
    with zipfile.ZipFile(io.BytesIO(make_samples()[name][name])) as sound:
        raw = bytearray(zipped({member: sound.read(member) for member in sound.namelist()}, method))
    with zipfile.ZipFile(io.BytesIO(raw)) as packed:
        for member in packed.infolist():
            start = member.header_offset + len(member.FileHeader()) + 9  # past LZMA's own header
            raw[start : start + 8] = b"\xff" * 8
    assert fuzzing.attempt(read, name, {name: bytes(raw)}) == "refused"


def test_an_array_whose_header_is_broken_is_refused():
    make_samples, read = READERS["tables"]
    with zipfile.ZipFile(io.BytesIO(make_samples()["flats.npz"]["flats.npz"])) as sound:
        broken = zipped({member: sound.read(member).replace(b"}", b"(", 1) for member in sound.namelist()})
    assert fuzzing.attempt(read, "flats.npz", {"flats.npz": broken}) == "refused"

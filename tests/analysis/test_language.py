import ast
import re
from pathlib import Path
from string import Formatter
from typing import get_args

import pytest

import mlhw
from mlhw.analysis.bottleneck import Bottleneck
from mlhw.analysis.language import phrase, phrase_book, quantity, say
from mlhw.analysis.series import SETTINGS
from mlhw.lab.studies.plans import BUILT_IN
from mlhw.results import PhaseName, Status
from mlhw.spec import RunSpec
from mlhw.workloads.loop_options import ladder


def fields(wording):
    return {
        (name, "count" if "|" in spec else spec.partition(":")[0])
        for _, name, spec, _ in Formatter().parse(wording)
        if name
    }


def test_every_phrase_has_both_languages_with_the_same_figures():
    for key, wording in phrase_book().items():
        assert set(wording) == {"en", "es"}, key
        # Another module's English is replaced in Spanish, not quoted.
        english = {field for field in fields(wording["en"]) if field[0] not in ("english", "detail")}
        assert english == fields(wording["es"]), key
        assert not re.search(r"\d\.\d", wording["es"]), key


def test_every_key_in_the_source_is_in_the_phrase_book():
    topics = {key.partition(".")[0] for key in phrase_book()}
    files = [path for folder in ("analysis", "report") for path in (Path(mlhw.__file__).parent / folder).rglob("*.py")]
    texts = {
        node.value for path in files for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)
    }
    keys = {text for text in texts if isinstance(text, str) and re.fullmatch(rf"({'|'.join(topics)})\.\w+", text)}
    assert len(keys) > 100
    assert {key for key in keys if not any(known.startswith(key) for known in phrase_book())} == set()


def test_every_name_that_other_modules_own_has_its_spanish():
    wanted = [
        *(f"{topic}.{name}" for name in ladder()[-1].options for topic in ("rung", "rung_about")),
        *(f"{topic}.{name}" for name in BUILT_IN for topic in ("study_title", "study_aim")),
        *(f"name.{name}" for name in SETTINGS),
        *(f"phase.{name}" for name in get_args(PhaseName)),
        *(f"status.{name}" for name in get_args(Status)),
        *(f"bottleneck.{name}" for name in get_args(Bottleneck)),
    ]
    assert [key for key in wanted if key not in phrase_book()] == []


def test_every_setting_of_a_run_keeps_series_apart():
    assert set(RunSpec.model_fields) - set(SETTINGS) == {"seed", "device", "machine", "task", "time_limit", "script"}


@pytest.mark.parametrize(
    ("text", "english", "spanish"),
    [
        (quantity(0.929, "percent"), "92.9%", "92,9\u00a0%"),
        (quantity(60000, "count"), "60,000", "60\u202f000"),
        (quantity(0.0276, "duration"), "27.6 ms", "27,6 ms"),
        (phrase("setting.threads", value=1), "1 thread", "1 hilo"),
        (phrase("label.job", model="v1.5 {x}", dataset="a,b.csv"), "v1.5 {x} on a,b.csv", "v1.5 {x} con a,b.csv"),
    ],
)
def test_numbers_follow_the_language_and_names_do_not(text, english, spanish):
    assert (say(text), say(text, "es")) == (english, spanish)

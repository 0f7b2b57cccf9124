"""What the Train page says before a launch, beside runs that are made up."""

import re

from mlhw.spec import RunSpec
from tests.app.pages import drawn, named, text_of
from tests.lab.estimates.test_forecasts import store


def test_the_times_add_up_and_each_loop_meets_a_gpu_in_the_same_loop(open_page, monkeypatch):
    monkeypatch.setattr("mlhw.lab.estimates.is_ready", lambda _: True)
    store(RunSpec(preset="reference"), 0.16, {"capture": False})
    store(RunSpec(), 0.008, {"capture": True})
    text = text_of(drawn(named(open_page("train").text_input, "Epochs").set_value("15")))
    assert re.search(r"reference: about \*\*10 s.*\n.*Training 2\.4 s .*evaluation 600 ms, start-up 7\.0 s", text)
    assert re.search(r"tuned: about \*\*7\.[12] s.*\n.*Training 120 ms .*evaluation 30 ms, start-up 7\.0 s", text)
    assert "takes about 120 ms" in text and "Training alone, without start-up" in text
    assert "Every device runs the tuned loop, which replays its step, on a GPU as a CUDA graph" in text
    assert re.search(r"With the reference loop, training takes 2\.4 s on this CPU \(measured\) and \d{3} ms on", text)
    assert "With the tuned loop and no GPU, it takes 120 ms (measured)" in text

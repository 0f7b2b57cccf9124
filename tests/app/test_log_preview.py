from mlhw.lab.runs import history
from tests.app.pages import drawn, named, text_of


def test_an_unclear_log_is_a_question_and_is_stored_as_its_preview_shows(open_page):
    log = b"epoch,time,val_acc\n1,30,0.5\n2,32,0.6\n3,34,0.7\n"
    app = drawn(open_page("history").file_uploader[0].upload("colab.csv", log))
    assert "rises like a running total" in text_of(app) and named(app.button, "Import as shown").disabled

    app = drawn(named(app.selectbox, "The time is").set_value("total"))
    assert list(app.dataframe[0].value["Time"]) == ["30.0 s", "2.00 s", "2.00 s"]
    assert history.list_runs() == []

    app = drawn(named(app.text_input, "Device").set_value("abacus"))
    assert "'abacus' is unknown" in text_of(app)
    app = drawn(named(app.text_input, "Device").set_value("Tesla T4"))
    named(app.number_input, "Batch size").set_value(32)
    app = drawn(named(app.button, "Import as shown").click())
    (run,) = history.get_runs([row.id for row in history.list_runs()])
    assert (run.steady_epoch_s, run.setup.device_name, run.spec.batch_size) == (2, "Tesla T4", 32)
    assert "colab.csv: imported 1 run" in text_of(app) and "not imported yet" not in text_of(app)

    app = drawn(app.file_uploader[0].upload("other.csv", log))
    assert "not imported yet" not in text_of(drawn(named(app.button, "Discard").click()))
    assert len(history.list_runs()) == 1

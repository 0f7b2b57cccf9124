"""Cautions, the columns to leave out, and targets that are quantities, on the Train, Data and Studies pages."""

import numpy as np
import pandas as pd
import pytest

from mlhw import datasets
from mlhw.lab import data, runs
from mlhw.lab.runs import history, queueing
from tests.app.pages import drawn, named, text_of


@pytest.fixture
def houses(tmp_path):
    random = np.random.RandomState(0)
    land, building, age = random.uniform(50, 300, (3, 40)).round(1)
    frame = pd.DataFrame({"land": land, "the *house*": building, "age": age, "kind": ["flat", "villa"] * 20})
    frame.assign(price=land + building).to_csv(tmp_path / "houses.csv", index=False)
    return str(tmp_path / "houses.csv")


def test_a_column_that_is_left_out_ends_the_caution_and_reaches_the_run(open_page, houses):
    app = open_page("train", dataset=houses)
    assert '"land" and "the *house*" together give the target' in text_of(app) and app.warning
    offered = named(app.selectbox, "Model").options
    assert "Linear regression" in offered and "Logistic regression" not in offered
    named(app.selectbox, "Model").select("linear")
    drawn(named(app.multiselect, "Columns to leave out").select("the *house*"))
    assert not app.warning and "(4 inputs) with a quantity to predict" in text_of(app)
    drawn(named(app.button, "Launch").click())
    spec = history.get_run(queueing.queue()[0].id).spec
    assert runs.command_for(spec).endswith("--target price --ignore 'the *house*'")


def test_a_link_brings_its_columns_and_one_of_them_can_become_the_target(open_page, houses):
    app = open_page("data", dataset=houses, ignore=["kind", "gone", "land"])
    assert named(app.multiselect, "Columns to leave out").value == ["kind", "land"]
    assert app.dataframe[0].value.Samples.sum() == 40
    drawn(named(app.selectbox, "Column to predict").select("kind"))
    assert not app.error and named(app.multiselect, "Columns to leave out").value == ["land"]
    named(app.text_input, "Name").input("mine")
    drawn(named(app.button, "Keep").click())
    assert datasets.inspect("mine").columns == ("age", "price", "the *house*")


def test_a_study_shows_the_notes_and_drops_a_model_that_cannot_learn_the_target(open_page, houses):
    data.add_dataset("houses", houses)
    app = open_page("studies", plan="Your own grid")
    named(app.multiselect, "Datasets").set_value(["houses"])
    drawn(named(app.multiselect, "Models").select("logistic"))
    assert "whose target is a quantity" in text_of(app) and "together give the target" in text_of(app)

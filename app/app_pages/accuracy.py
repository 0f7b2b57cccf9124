"""How far predictions have been from measurements that the fit never saw."""

import streamlit as st

from mlhw.lab import estimates
from ui.accuracy import sections
from ui.common import tasks

st.title("How accurate is this?")
task = tasks.choose("Predictions for")
show = {tasks.TRAIN: sections.training, tasks.FINE_TUNE: sections.fine_tuning, tasks.RUN: sections.running}[task]
show(estimates.accuracy())

"""The hardware guide, whole, with our predictions beside its figures and its mistakes marked."""

import streamlit as st

from mlhw.lab.estimates import guide
from mlhw.safe_text import for_markdown
from ui.common import badges, links
from ui.guide import sections

st.title("Hardware guide")
st.markdown(
    "**Choose a GPU by its memory first, then by its speed, and do without one for small models.** "
    "These are one tutorial's rules of thumb, with mlhw's predictions beside its figures."
)
about = f"{guide().source}. {guide().price_caveat} {guide().timing_caveat}"
st.caption(f"{badges.provenance('published')} {for_markdown(about)}")
links.link("advisor", "Get an answer for your own job", ":material/lightbulb:")

for title, show in sections.SECTIONS.items():
    st.header(title)
    show()

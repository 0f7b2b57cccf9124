# What the dashboard uses of this package. Each name loads on first use.
from .guide_figures import guide_text
from .launching import default_devices, plan, start, stored
from .reading_comparisons import compare_with_first
from .readings import headline, names_of, notes_of, readings_csv, readings_of, sources_of, table_of

__all__ = [
    "compare_with_first", "default_devices", "guide_text", "headline", "names_of", "notes_of", "plan", "readings_csv",
    "readings_of", "sources_of", "start", "stored", "table_of",
]  # fmt: skip

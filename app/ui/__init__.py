"""The parts of the pages. A page's folder may import `common`, and both may import `auth`; never the other way."""

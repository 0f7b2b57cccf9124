"""How large the user's data may be. Each limit lies above what people bring, and the manual states them all."""

MAX_UPLOAD_MIB = 1024
MAX_TABLE_BYTES = 2 * 2**30  # unpacked
MAX_LINE_CHARS = 2**24
MAX_COLUMNS = 50_000
MAX_CELLS = 100_000_000
MAX_CLASSES = 25_000
MAX_FILES = 2_000_000
MAX_UNPACKED_BYTES = 200 * 2**30
MAX_PACKING_RATIO = 200  # applies from 1 GiB unpacked
MAX_IMAGE_BYTES = 512 * 2**20
MAX_IMAGE_PIXELS = 170_000_000
MAX_LABEL_TABLES = 20  # beside images
MAX_LABEL_TABLE_BYTES = 256 * 2**20
MAX_PIXEL_VALUES = 500_000_000  # in a table that has each image in one cell

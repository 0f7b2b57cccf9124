"""The errors by which a zip shows that it is damaged, whichever way its members are compressed."""

import lzma
import zipfile
import zlib

# bzip2 raises OSError; a password or an unknown method, RuntimeError; a name that is no UTF-8, ValueError.
DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, ValueError)

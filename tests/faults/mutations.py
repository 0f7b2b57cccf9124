"""Damage a file at random. Where it has a container or a checksum, the damage mostly goes inside, past those."""

import contextlib
import gzip
import io
import json
import re
import sqlite3
import struct
import zipfile

WORDS = (
    *(
        "",
        " ",
        "0",
        "-1",
        "1",
        "0.5",
        "-0.0",
        "1e308",
        "-1e308",
        "1e-320",
        "1e999",
        "nan",
        "inf",
        "2147483648",
        "9" * 19,
    ),
    *(
        "9" * 400,
        "1000000",
        "None",
        "true",
        "a b",
        "ñ²٣",
        "\0",
        '"',
        ",",
        ";",
        "\t",
        "\n",
        "%",
        "..",
        "/",
        "[a]",
        "{0}",
    ),
    *("0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "12:61:61", "x" * 300),
)
NUMBERS = (0, -1, 1, 2, 7, 0.5, 10**6, 2**31, 2**63, 10**400, 1e308, 1e-320, float("nan"), float("inf"))
VALUES = (None, True, [], {}, [[]], [0], [None], {"a": None}, "\ud800")
_TOKEN = re.compile(rb"[\w.+-]+")


def mutated(name, raw, chance):
    """The file's content with one piece of damage."""
    if raw and chance.random() < 0.85:
        for ending, mutate in _BY_ENDING.items():
            if re.search(ending, name):
                with contextlib.suppress(Exception):  # earlier damage has broken the structure
                    return mutate(raw, chance)
    return _bytes(raw, chance)


def mutated_files(files, chance):
    """A folder's or an archive's files by their names, of which one is damaged, missing, moved or there twice."""
    files, name = dict(files), chance.choice(sorted(files))
    if (share := chance.random()) < 0.8 or len(files) == 1:
        files[name] = mutated(name, files[name], chance)
    elif share < 0.88:
        del files[name]
    else:
        parts = name.split("/")
        parts[chance.randrange(len(parts))] = chance.choice(["train", "test", "val", "0", "ñ ²", "a/b", "x" * 200])
        other = "/".join(parts)
        if not any(f"{one}/".startswith(f"{other}/") or other.startswith(f"{one}/") for one in files):
            files[other] = files[name] if share < 0.94 else files.pop(name)
    return files


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, raw in files.items():
            archive.writestr(zipfile.ZipInfo(name), raw, compression)
    return packed.getvalue()


def _bytes(raw, chance):
    at = chance.randrange(len(raw) + 1)
    length = chance.choice([1, 1, 2, 4, 8, 60])
    return chance.choice([
        raw[:at],
        raw[:at] + raw[at + length :],
        raw[:at] + chance.randbytes(length) + raw[at:],
        raw[:at] + chance.randbytes(length) + raw[at + length :],
        raw[:at] + chance.choice([b"\0", b"\xff", b"\x7f"]) * length + raw[at + length :],
    ])  # fmt: skip


def _text(raw, chance):
    lines, share = raw.splitlines(keepends=True), chance.random()
    if share < 0.65:
        token = chance.choice(list(_TOKEN.finditer(raw)))
        word = chance.choice(WORDS).encode() if share < 0.5 else chance.choice(_TOKEN.findall(raw))
        if chance.random() < 0.2:
            return re.sub(rb"(?<![\w.])%b(?![\w.])" % re.escape(token[0]), lambda _: word, raw)
        return raw[: token.start()] + word + raw[token.end() :]
    if share < 0.8:  # a whole column, or most of it
        rows, word = [line.rstrip().split(b",") for line in lines], chance.choice(WORDS).encode()
        column = chance.randrange(len(rows[0]))
        for row in rows[chance.randint(1, 2) :]:
            row[column : column + 1] = [word]
        return b"".join(b",".join(row) + b"\n" for row in rows)
    return b"".join(_reordered(lines, chance))


def _reordered(items, chance):
    one, other = sorted(chance.randrange(len(items) + 1) for _ in range(2))
    return chance.choice([items[:one] + items[other:], items[:other] + items[one:], items[other:] + items[:other]])


def _json(raw, chance):
    document, places = json.loads(raw), []

    def visit(node):
        keys = list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
        places.extend((node, key) for key in keys)
        for key in keys:
            visit(node[key])

    visit(document)
    (node, key), share = chance.choice(places), chance.random()
    if share < 0.2:
        del node[key]
    elif share < 0.35:
        node[key] = chance.choice(VALUES)
    elif isinstance(node[key], list):
        node[key] = _reordered(node[key], chance)
    else:
        node[key] = chance.choice(WORDS if isinstance(node[key], str) else NUMBERS)
    return json.dumps(document).encode()


def _json_lines(raw, chance):
    lines = raw.splitlines()
    if chance.random() < 0.2:
        return b"\n".join(_reordered(lines, chance)) + b"\n"
    kind = chance.choice(sorted({line[:16] for line in lines}))  # or most damage would go to epochs
    at = chance.choice([number for number, line in enumerate(lines) if line.startswith(kind)])
    lines[at] = _json(lines[at], chance)
    return b"\n".join(lines) + b"\n"


def _zip(raw, chance):
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    if chance.random() < 0.1:
        return _bytes(zipped(files, chance.choice([zipfile.ZIP_LZMA, zipfile.ZIP_BZIP2])), chance)
    return zipped(mutated_files(files, chance))


def _gzip(raw, chance):
    return gzip.compress(mutated("inner.csv", gzip.decompress(raw), chance), mtime=0)


def _events(raw, chance):
    """TensorBoard's records, each with its checksums made right again."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    records = []
    while raw:
        (length,) = struct.unpack("<Q", raw[:8])
        records.append(raw[12 : 12 + length])
        raw = raw[16 + length :]
    at, share = chance.randrange(len(records)), chance.random()
    if share < 0.3:
        records[at] = _bytes(records[at], chance)
    elif share < 0.45:
        records = _reordered(records, chance)
    else:
        event = Event.FromString(records[at])
        fields = [(event, "wall_time"), (event, "step")]
        for value in event.summary.value:
            tensor = [(value.tensor, "dtype"), (value.tensor, "tensor_content")] if value.HasField("tensor") else []
            fields += [(value, "tag"), (value, "simple_value"), *tensor]
        owner, field = chance.choice(fields)
        choices = {"tag": WORDS, "dtype": range(25), "tensor_content": (b"", b"a", bytes(8))}
        setattr(owner, field, chance.choice(choices.get(field, NUMBERS)))
        records[at] = event.SerializeToString()
    packed = io.BytesIO()
    for record in records:
        RecordWriter(packed).write(record)
    return packed.getvalue()


def _mlflow_database(raw, chance):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(raw)
        table = chance.choice(["runs", "metrics", "params", "experiments"])
        column = chance.choice(database.execute(f"PRAGMA table_info({table})").fetchall())[1]
        value = chance.choice([None, chance.choice(WORDS), chance.choice(NUMBERS)])
        database.execute(f'UPDATE {table} SET "{column}" = ? WHERE rowid % 3 = 1', [value])
        database.commit()
        return database.serialize()


_BY_ENDING = {
    r"\.json$": _json,
    r"\.jsonl$": _json_lines,
    r"\.(zip|xlsx|npz)$": _zip,
    r"\.csv\.gz$": _gzip,
    r"tfevents": _events,
    r"mlflow\.db$": _mlflow_database,
    r"\.(csv|tsv|arff|xml|yaml|txt|toml)$|(metrics|params)/": _text,
}

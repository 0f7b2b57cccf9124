import pytest

from mlhw.datasets.tables import read_table
from mlhw.text import detect_encoding

WESTERN = [
    "año",
    "años",  # an even number of bytes, which is also valid UTF-16
    "€",
    "x;y\n1;é\n",
    "¿qué?;¡sí!\nÁÉÍÓÚ;Ñandú\n",
    "l’été;« oui »;cœur\n“x”;…;–\n",
    "Größe|Straße\n5 €|°C±½\n",
    "# coding: utf_16_le\né\n",
]
# Scored as prose, these would pass for Windows-1252 or UTF-16, or for no text at all.
UNUSUAL = [
    "猫,犬\n龘,鸢尾花\n",
    "İzmir|λ\nкошка|Việt Nam\n",
    "😀,✓\n→,★★★\n",
    "\x1b[1m█▌\x1b[0m|a\u200b\n",
    "é,x\0\n1,2\n",
]


def decoded(raw):
    return raw.decode(detect_encoding(raw)).removeprefix("\ufeff")


@pytest.mark.parametrize("text", ["", "ab", "bush hid the facts", *WESTERN, *UNUSUAL])
def test_valid_utf8_is_utf8(text):
    assert detect_encoding(text.encode()) == "utf_8"


@pytest.mark.parametrize("text", WESTERN)
def test_windows_1252_is_read_however_short(text):
    assert decoded(text.encode("cp1252")) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_settles_the_encoding(encoding):
    texts = [*WESTERN, *UNUSUAL]
    assert [decoded(f"\ufeff{text}".encode(encoding)) for text in texts] == texts


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["a,b\n1,2\n", "año;precio\n1;5 €\n", "猫,label\n1,да\n"])
def test_utf16_needs_no_mark(text, encoding):
    assert decoded(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_last_character_of_a_large_file_counts(encoding):
    assert decoded(("%,b\n" + "12345,word\n" * 1_000_000 + "1,é").encode(encoding)).endswith("word\n1,é")


@pytest.mark.parametrize(
    "raw", ["猫、犬".encode("shift_jis"), "über".encode("cp850"), "a,b\n1,2".encode("utf-16")[:-1]]
)
def test_bytes_that_no_encoding_reads_have_none(raw):
    assert detect_encoding(raw) is None


@pytest.mark.parametrize("first", ["año", "Ávila"])
def test_a_table_that_two_programs_wrote_to_keeps_the_letters_of_both(tmp_path, first):
    (tmp_path / "log.csv").write_bytes(f"name,x\n{first},1\n".encode() + "niño €,2\n".encode("cp1252"))
    assert list(read_table(tmp_path / "log.csv").text("name")) == [first, "niño €"]

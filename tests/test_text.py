import pytest

from mlhw import safe_text, units


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (units.duration(0.014392), "14.4 ms"),
        (units.duration(26.397161), "26.4 s"),
        (units.duration(0.99999), "1.00 s"),
        (units.duration(5400), "90.0 min"),
        (units.duration(None), "–"),
        (units.memory(15360), "15.0 GiB"),
        (units.times(1.759), "1.76×"),
        (units.times(0.5213), "0.52×"),
        (units.times(0.997), "1.00×"),
        (units.times(float("inf")), "–"),
        (units.percent(float("nan")), "–"),
    ],
)
def test_numbers_carry_a_unit_and_no_false_precision(shown, expected):
    assert shown == expected


def test_text_is_never_markup_a_formula_or_a_control_code():
    assert safe_text.for_markdown("![x](y)\n$1") == r"\!\[x\]\(y\) \$1"
    assert [safe_text.for_spreadsheet(cell) for cell in ("=1+1", " @A", "a=b")] == ["'=1+1", "' @A", "a=b"]
    assert "\x1b" not in safe_text.for_terminal("\x1b[2J")


@pytest.mark.parametrize(
    ("text", "markdown"),
    [
        ("https://a.org", r"https:small[]\:\/\/a\.org"),
        ("WWW.a.org", r"WWW:small[]\.a\.org"),
        ("ana@a.org", r"ana:small[]\@a\.org"),
        (":smile:", r"\::small[]smile\:"),
        ("Note: cuda:0", r"Note\: cuda\:0"),
    ],
)
def test_addresses_and_emoji_codes_are_broken_up_since_streamlit_finds_them_through_escapes(text, markdown):
    assert safe_text.for_markdown(text) == markdown


def test_a_message_shows_its_command_as_code_and_the_rest_as_text():
    assert safe_text.message_for_markdown("No *a* `b`: `mlhw runs`.") == r"No \*a\* \`b\`\: `mlhw runs`\."


def test_a_count_takes_the_plural_unless_it_is_one():
    assert [units.counted(number, "run") for number in (0, 1, 1200)] == ["0 runs", "1 run", "1,200 runs"]

"""Identifiers and columns that give the target away, found by what they do: no name here is a hint."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets as bundled

N = 240
RANDOM = np.random.RandomState(0)
A, B, C, D = RANDOM.normal(50, 10, (4, N)).round(2)
NOISE = RANDOM.normal(size=N)
KIND = np.repeat([0, 1, 2], N // 3)
WORDS = np.array(["ill", "well", "cured"])
PRICE = RANDOM.uniform(100, 900, N).round(2)
P, Q = RANDOM.randint(0, 2, (2, N))


def table(target, **columns):
    return pd.DataFrame({"a": A, "b": B, "c": C, "d": D, **columns, "target": target})


@pytest.mark.parametrize(
    "column",
    [
        1001 + np.arange(N),
        RANDOM.permutation(N) + 7000,
        np.cumsum(RANDOM.randint(1, 5000, N)),
        -np.cumsum(RANDOM.randint(1, 5000, N)),
        RANDOM.choice(3 * N, N, replace=False) + 500,
        100_000 * (KIND + 1) + RANDOM.permutation(N),
        np.maximum(np.arange(N), 1) + 50,  # one was typed twice
        [f"P-{n:04}" for n in range(N)],
    ],
)
def test_an_identifier_is_left_out_of_a_table_sorted_by_class(inspect, column):
    found = inspect(table(WORDS[KIND], e=column))
    assert found.columns == ("a", "b", "c", "d")
    assert found.info.warnings == ('Left out "e": identifiers or free text.',)


def test_an_identifier_is_found_among_repeated_rows_and_beside_a_sorted_quantity(inspect):
    for column in (1001 + np.arange(N), [f"P{n}" for n in range(N)]):
        assert "e" not in inspect(pd.concat([table(WORDS[KIND], e=column)] * 2)).columns
    assert "e" not in inspect(table(np.sort(PRICE), e=1001 + np.arange(N))).columns


def test_a_counter_with_a_trend_is_only_named_and_an_only_column_is_kept(inspect):
    assert inspect(table(np.arange(N) + 40 * NOISE, e=1780 + np.arange(N))).suspects == ("e",)
    assert inspect(pd.DataFrame({"x": np.arange(30), "y": 2 * np.arange(30) + 1})).columns == ("x",)


@pytest.mark.parametrize(
    ("target", "copies"),
    [
        (WORDS[KIND], {"e": 10 - 3 * KIND}),
        (KIND, {"e": WORDS[KIND]}),
        (WORDS[KIND], {f"e{n}": np.equal(KIND, n) for n in (1, 2)}),
        (np.arange(N) % 8, {f"e{n}": (np.arange(N) % 8 == n).astype(int) for n in range(8)}),
        (PRICE, {"e": (PRICE * 0.92).round()}),
        (PRICE, {"e": np.log(PRICE).round(4)}),
    ],
)
def test_the_target_in_another_form_is_left_out(inspect, target, copies):
    found = inspect(table(target, **copies))
    assert found.columns == ("a", "b", "c", "d") and not found.cautions
    assert found.info.warnings[0].endswith(": the target in another form.")


PATIENT = RANDOM.permutation(np.arange(N) // 4)
GIVEAWAYS = {
    "a threshold": (table(np.digitize(A, [45, 55])), "a"),
    "a copy with slips": (table(P, e=np.where(np.arange(N) % 30, P, 1 - P)), "e"),
    "a copy with gaps": (table(WORDS[KIND], e=np.where(np.arange(N) % 5, KIND, np.nan)), "e"),
    "a noisy copy": (table(WORDS[KIND], e=KIND + NOISE / 10), "e"),
    "filled in for one class": (table(P, e=np.where(P, PRICE, np.nan)), "e"),
    "finer classes": (table(KIND, e=[f"{WORDS[k]} {p}" for k, p in zip(KIND, P, strict=True)]), "e"),
    "coarser classes": (table(KIND, e=KIND > 0), "e"),
    "a patient's visits": (table(RANDOM.randint(0, 2, N)[PATIENT], e=PATIENT * 7919), "e"),
    "a sum's threshold": (table(A + B > 100), "ab"),
    "bands of a weighted sum": (table(np.digitize(A + 2 * B - 0.7 * D, [100, 115, 130])), "abd"),
    "a ratio's bands": (table(np.digitize(A / C**2, [0.017, 0.025])), "ac"),
    "a hidden difference": (table(P, e=PRICE, f=PRICE + P), "ef"),
    "exclusive or": (table(P ^ Q, e=WORDS[P], f=Q), "ef"),
    "a quantity with noise": (table(PRICE, e=PRICE + 10 * NOISE), "e"),
    "a quantity's bands": (table(PRICE, e=WORDS[np.digitize(PRICE, [300, 600])]), "e"),
    "a quantity's sum": (table(A + B - C), "abc"),
    "a quantity's long sum": (table(A + B + C + D, e=NOISE), "abcd"),
    "a quantity's product": (table((PRICE * A).round(2), e=PRICE), "ae"),
    "a quantity's small difference": (table(NOISE, e=PRICE, f=PRICE + NOISE), "ef"),
}


@pytest.mark.parametrize("case", GIVEAWAYS)
def test_columns_that_give_the_target_away_are_named_with_the_way_out(inspect, case):
    frame, culprits = GIVEAWAYS[case]
    found = inspect(frame)
    assert sorted(found.suspects) == list(culprits) and len(found.columns) == frame.shape[1] - 1
    (caution,) = found.cautions
    assert "--ignore " in caution and caution in found.info.warnings
    assert not inspect(frame, ignore=found.suspects[-1:]).cautions


def test_a_rare_class_and_a_wide_table_hide_nothing(inspect):
    random = np.random.RandomState(1)
    x = random.normal(size=(6000, 3)).round(3)
    assert inspect(pd.DataFrame(x).add_prefix("x").assign(label=x[:, 1] > 2.8)).suspects == ("x1",)
    x = random.normal(size=(300, 80)).round(3)
    assert inspect(pd.DataFrame(x).add_prefix("x").assign(label=x[:, 7] > x[:, 70])).suspects == ("x7", "x70")


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes"])
def test_honest_tables_get_no_note_even_when_sorted(inspect, name):
    found = inspect(getattr(bundled, f"load_{name}")(as_frame=True).frame.sort_values("target"))
    assert found.info.warnings == ()


def test_digits_as_plain_columns_and_a_small_wide_table_get_no_caution(inspect):
    digits = bundled.load_digits(as_frame=True).frame.sort_values("target")
    assert not inspect(digits.drop(columns="pixel_0_0").rename(columns={"pixel_3_3": "centre"})).cautions
    assert not inspect(pd.DataFrame(RANDOM.normal(size=(16, 200))).add_prefix("x").assign(label=P[:16])).cautions


def test_species_that_lie_apart_are_not_taken_for_a_rule(inspect):
    iris = bundled.load_iris(as_frame=True).frame
    assert not inspect(iris.drop(index=[70, 83, 133])).cautions  # without these, a plane parts the species


@pytest.mark.parametrize("n_rows", [N, 8000])
@pytest.mark.parametrize("change", [lambda f: f.round(1), lambda f: f.assign(a=f["a"].to_numpy()[::-1] + 1e-4)])
def test_rows_that_nearly_repeat_are_named(inspect, change, n_rows):
    random = np.random.RandomState(0)
    frame = pd.DataFrame(random.normal(50, 10, (n_rows, 4)).round(3), columns=list("abcd"))
    frame["target"] = WORDS[random.randint(0, 3, n_rows)]
    cautions = inspect(pd.concat([frame, change(frame)])).cautions
    assert "near-copy" in cautions[-1]


def test_rows_that_lie_close_by_chance_or_in_small_classes_are_no_near_copies(inspect):
    dice = np.random.RandomState(0).randint(0, 12, (3000, 3))
    blobs, kinds = bundled.make_blobs(60, 4, centers=8, cluster_std=0.5, random_state=0)
    for x, y in ((dice, dice.sum(axis=1)), (blobs, kinds)):
        cautions = inspect(pd.DataFrame(x).add_prefix("m").assign(target=y)).cautions
        assert not any("near-copy" in caution for caution in cautions)

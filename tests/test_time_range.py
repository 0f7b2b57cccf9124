from mlhw.time_range import TimeRange


def test_ranges_add_and_scale_end_by_end():
    assert TimeRange(2, 0, 15) + TimeRange(4, 3, 6) * 10 == TimeRange(42, 30, 75)


def test_measurements_give_their_median_and_their_extremes():
    assert TimeRange.of_measurements([5, 1, 2]) == TimeRange(2, 1, 5)

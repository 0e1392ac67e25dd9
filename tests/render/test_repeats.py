from mxdc.ir.repeats import Repeat, find_repeats


def test_copies_begin_where_a_cut_is_cheapest():
    kinds = "xyd" + "abcd" * 3 + "ab"
    costs = [1 if kind == "a" else 2 for kind in kinds]
    assert find_repeats(kinds, costs) == [Repeat(3, 4, 3)]


def test_many_short_copies_win_over_two_long_ones():
    assert find_repeats("abc" * 4, [1] * 12) == [Repeat(0, 3, 4)]


def test_different_repeats_are_found_side_by_side():
    assert find_repeats("abc" * 2 + "-" + "defg" * 3, [1] * 19) == [Repeat(0, 3, 2), Repeat(7, 4, 3)]


def test_one_operator_over_and_over_is_no_block():
    assert find_repeats("a" * 20, [1] * 20) == []

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etch_core.scans.text import WORD, Block, parse_rows


def cells(line):
    return next(parse_rows([Block(f"{line}\n".encode(), cut_short=False)])).cells.tolist()


@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(1e-6, 1e12) | st.floats(-1e12, -1e-6))
def test_numbers_are_exact_to_15_digits_and_within_two_ulps_beyond(number):
    short = [f"{number:.15g}", f"{number:+.8E}", f"{number:.3f}"]

    assert cells(" ".join(short)) == [float(text) for text in short]
    np.testing.assert_array_max_ulp(np.array(cells(f"{number!r} {number:.30f} {number:.18e}")), np.full(3, number), 2)


@pytest.mark.parametrize("text", ["-", ".", "1e", "1.2.3", "1,234.5", "3mm", "1/2/2024", "\u22121", "nano", '"1 2"'])
def test_what_only_starts_like_a_number_is_a_word(text):
    assert cells(f"{text} 5") == [WORD, 5]

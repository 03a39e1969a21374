import pytest

from etch_core.datasets.selection import Selection
from etch_core.errors import InputError
from tests.etch_core.datasets.toy_source import ref

FRAMES = [
    ref("00032", "walk", 7, source_uri="/scans/mesh-f00007.pkl"),
    ref("00032", "run", 8),
    ref("Bob [new]", "walk", 7),
    ref("Zoe\u0308", "run", 9),
]


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({}, [0, 1, 2, 3]),
        ({"subject": ["zo\u00eb"]}, [3]),
        ({"subject": ["00032"], "sequence": ["walk"], "frame": ["00007"]}, [0]),
        ({"subject": ["32"]}, [0, 1]),
        ({"subject": ["Bob [new]"]}, [2]),
        ({"sequence": [" W* ", "run"]}, [0, 1, 2, 3]),
        ({"frame": ["mesh-f00007"]}, [0]),
        ({"frame": ["00032/run/8"]}, [1]),
    ],
)
def test_frames_are_chosen_by_name(selection, expected):
    assert Selection(**selection).apply(FRAMES) == [FRAMES[index] for index in expected]


def test_a_name_that_matches_nothing_lists_the_choices():
    with pytest.raises(InputError, match=r"No sequence is named 'jump'\. There are: run, walk"):
        Selection(sequence=("walk", "jump")).apply(FRAMES)

import pytest

from etch_core.studies.definition import Variant


@pytest.mark.parametrize("name", ["Größe, 1%", "Gro\u0308\u00dfe", "基线 (2)"])
def test_a_variant_may_be_named_in_any_script(name):
    assert Variant(name=name, model="shipped").name == name


@pytest.mark.parametrize("name", ["", "=1+1", "-1", "a|b", "a<b>", "a_b_", "a\n", "a" * 61])
def test_a_name_that_a_table_could_take_for_markup_is_refused(name):
    with pytest.raises(ValueError, match="Rename"):
        Variant(name=name, model="shipped")

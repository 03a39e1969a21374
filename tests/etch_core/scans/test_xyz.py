import pytest

from etch_core.errors import InputError
from etch_core.scans.reading import parse_scan

POINTS = [[0.5, -1.25, 1234.5], [2.0, 0.001, 3.75], [-0.125, 4.5, 6.0], [7.5, 8.25, 9.5]]


def table(row, before="", after="", end="\n", decimal="."):
    cells = [[f"{value:g}".replace(".", decimal) for value in point] for point in POINTS]
    return before + end.join(row.format(*point, n=n) for n, point in enumerate(cells)) + after


SAVED = {
    "blanks": table("  {}   {}\t{} ", after="\n\n"),
    "commas": table("{},{},{}"),
    "typed": table("{}, {}, {} # checked", end="\n\n"),
    "windows": table("{} {} {}", "\ufeff", "\r\n", "\r\n"),
    "old mac": table("{} {} {}", end="\r"),
    "count and colours": table("{} {} {} 255 0 0", "4\n"),
    "title and header": table("{};{};{};", "Scan 12 of 2025 03 04;;;\n;;;\nX;Y;Z;\n", "\n;;;\n", decimal=","),
    "decimal commas and blanks": table("{} {} {}", decimal=","),
    "decimal commas and tabs": table("\t{}\t{}\t{}", "\tx (m)\ty (m)\tz (m)\n", decimal=","),
    "quoted decimal commas": table('"{}","{}","{}",""', '"x","y","z",""\n', decimal=","),
    "blanks, then tabs": table("{} {} {}\t255\t0\t0"),
    "tabs and labels": table("left arm\t{}\t{}\t{}\t\n"),
    "pandas": table("{n},{},{},{}", ",x,y,z\n"),
    "other order": table("9 {2} {0} {1}", "//intensity Z X Y\n"),
    "numbered": table("{n} {} {} {}"),
    "labelled": table("P{n};{};{};{};head"),
    "labels with blanks": table("left arm {n};{};{};{}", "name;x;y;z\n"),
    "an optional note": table("{};{};{};", "x;y;z;note\n", "checked twice"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_gives_the_same_points_however_it_was_saved(form):
    assert parse_scan(SAVED[form].encode(), "a.xyz").vertices.tolist() == POINTS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table("{},{},{}", after="\n1,,3\n"), "line 5 .*'1,,3'"),
        (table("{},{},{},9", after="\n1,,3,9\n"), "line 5 .*'1,,3,9'"),
        (table("{} {} {} 9", after="\n1 3 9\n"), "line 5 .*'1 3 9'"),
        (table("{};{};{}", after="\n1;02.Mai;3\n"), "line 5 has a value that is not a plain number"),
        (table("{};{};{}", after="\n1;1,234.5;3\n"), "line 5 has a value that is not a plain number"),
        ("1,234;567;12\n987;1,002;14\n", "may group thousands"),
        ("1.234;567;12\n987;1.002;14\n", "may group thousands"),
        ("1.5\t1,234\t12\n2.5\t987\t14\n", "may group thousands"),
        ("0,05,1,25,3,5\n-0,5,2,75,4,5\n", "both split its columns and start its decimals"),
        ("x,y,z\n1,5,1,25,3,5\n2,5,2,75,4,5\n", "line 2 has more values than the header"),
        (table("{};{};{}", "x;y;z\nn/a;1.5;2.5\n"), "line 2 has a value that is not a plain number"),
        (table("1,00{n}.5;{};{};{}"), "line 1 has a value that is not a plain number|may group thousands"),
        (table("{} {} {},255,0,0"), "line 1 has a value that is not a plain number"),
        ("x y\n1 2\n3 4\n", "no rows of three plain numbers"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_scan(text.encode(), "a.xyz")


def test_utf_16_is_named():
    with pytest.raises(InputError, match="UTF-16"):
        parse_scan(SAVED["commas"].encode("utf-16"), "a.xyz")

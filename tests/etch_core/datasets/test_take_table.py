import pytest

from etch_core.datasets.take_table import TakeFacts, read_take_table
from etch_core.errors import InputError

TAKES = [("007", "walk"), ("Zoë", "01")]
FACTS = {("007", "walk"): TakeFacts("male", "train", ("coat", "hat")), ("Zoë", "01"): TakeFacts("female", "val")}


@pytest.mark.parametrize(
    "text",
    [
        'subject,sequence,gender,split,tags\n007,walk,male,train,"coat,hat"\nZoë,01,female,val,\n',
        "\ufeffsep=;\r\nOur subjects, 2025;;;;\r\n\r\nSubject;Sequence;Gender;Split;Tags;\r\n"
        '7;Walk;M;Train;"coat;hat";\r\n;;;;;\r\nZoë;1;F;Validation;;\r\n',
        "subject, sequence, gender, split, tags\r007, walk, male, train, coat, hat\r\r# later\rzoë, 1.0, female, val",
        "\tsplit\tnote\ttags\tsex\tsubject\tsequence\n1\ttrain\tok\tcoat|hat\tmale\t007\twalk\n2\tval\t\t\tf\tZoë\t01\n",
        'Subject ID,sequence_id,Gender (m/f),Splits,Tag:\n007,walk,m,train,"coat,hat"\nZoë,01,f,val,\n',
        'Subjects,Takes,Genders,Splits,Tags\n007,walk,m,train,"coat,hat"\nZoë,01,f,val,\n',
        "subject,take,take id,sex,split,Split (old),tags\n007,walk,17,m,train,val,coat|hat\nZoë,01,18,f,val,test,\n",
    ],
    ids=["clean", "spreadsheet", "typed", "other columns", "other headings", "plurals", "like columns"],
)
def test_a_table_means_the_same_however_it_was_saved(text):
    assert read_take_table(text.encode(), "takes.csv", TAKES) == FACTS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"007,walk,male\n", "has no header"),
        (b"subject,split\n007,test\n", "line 2: the split is 'test'"),
        (b"subject,gender\n007,1\n", "line 2: the gender is '1'"),
        (b"subject,split\n007,val\n7,train\n", "line 3: an earlier row"),
        (b"subject,split\n007,val\n,train\n", "line 3: the subject is empty"),
        (b"subject,split\n007,val,train\n", "more cells than the header"),
        (b'subject,tags\n007,"coat\n8,hat\n', "Close its quotes"),
        ("subject,split\nZoë,val\n".encode("cp1252"), "UTF-8"),
        ("subject,split\n007,val\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(data, message):
    with pytest.raises(InputError, match=message):
        read_take_table(data, "takes.csv", TAKES)


@pytest.mark.parametrize("heading", ["takes", "Sequences", "takes (total)"])
def test_a_count_of_a_subjects_takes_names_none(heading):
    table = read_take_table(f"subject,{heading},split\n007,3,val\n".encode(), "takes.csv", TAKES)

    assert table == {("007", ""): TakeFacts(split="val")}


def test_a_typed_accent_names_the_folder_that_macos_made():
    table = read_take_table("subject,split\nZo\u00eb,val\n".encode(), "takes.csv", [("Zoe\u0308", "walk")])

    assert table == {("Zoe\u0308", ""): TakeFacts(split="val")}


def test_a_number_that_fits_two_folders_is_refused():
    with pytest.raises(InputError, match="could be 007/ or 07/"):
        read_take_table(b"subject,split\n7,val\n", "takes.csv", [("007", "walk"), ("07", "walk")])

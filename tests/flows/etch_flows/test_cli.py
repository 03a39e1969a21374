import pytest

from etch_flows.cli import run


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("preprocess synthetic --name a", "--frames 32"),
        ("preprocess synthetic --name a --frames 0", "--frames: Input should be greater than or equal to 1"),
        ("preprocess synthetic --name ../a --frames 1 --dry-run", "cannot be a name"),
        ("preprocess folder --name a", "Give the folder to read"),
        ("preprocess cape scans --name a --units mm", "are for a folder"),
        ("preprocess folder s3://key:secret@bucket --name a", "must not hold credentials"),
        ("preprocess folder s3://key:top/secret@bucket/scans --name a", "must not hold credentials"),
        ("preprocess folder https://bucket.invalid/scans?Signature=secret@ --name a", "must not hold credentials"),
        ("evaluate a --body-model s3://key:secret@bucket", "must not hold credentials"),
        ("evaluate a --scheduler b --cluster c.D", "not both"),
        ("serve --settings absent.toml", "absent.toml"),
        ("deploy", "Set PREFECT_API_URL"),
        ("train a --name b --recipe other", "fast"),
        ("refresh synthetic --name a --frames 1 --minutes -1", "--minutes: Input should be greater than 0"),
        ("list", "There is no store at"),
        ("evalute a", "evaluate"),
    ],
)
def test_bad_input_is_one_line_and_touches_nothing(command, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    assert run(command.split()) == 1

    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert "secret@" not in line
    assert list(tmp_path.iterdir()) == []

import pytest

from tests.etch_core.datasets.mock_trees import write_smpl


@pytest.fixture(scope="session")
def smpl(tmp_path_factory):
    """A folder with a female and a male stand-in for SMPL."""
    return write_smpl(tmp_path_factory.mktemp("smpl"))

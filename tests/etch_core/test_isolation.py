import os
import signal
from functools import partial

import pytest

from etch_core.errors import InputError
from etch_core.isolation import caller


def test_a_call_that_kills_the_child_is_named_and_the_next_one_works():
    with caller(isolated=True) as call:
        first = call(os.getpid)
        with pytest.raises(InputError, match=r"kills the process.*\(Killed"):
            call(partial(signal.raise_signal, signal.SIGKILL))
        assert len({first, call(os.getpid), os.getpid()}) == 3


def test_one_death_is_not_blamed_on_the_call():
    with caller(isolated=True) as call:
        os.kill(call(os.getpid), signal.SIGKILL)
        assert call(partial(divmod, 7, 2)) == (3, 1)


def test_errors_come_back_as_they_are_and_printing_does_no_harm():
    with caller(isolated=True) as call:
        assert call(partial(os.write, 1, b"noise")) == 5
        with pytest.raises(FileNotFoundError):
            call(partial(os.stat, "/absent"))

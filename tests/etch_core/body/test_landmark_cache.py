from dataclasses import replace

import numpy as np
import pytest

from etch_core.body import landmark_cache
from etch_core.body.landmark_cache import cached_landmarks
from etch_core.body.model import open_body
from etch_core.mesh import SurfacePoints


@pytest.fixture(autouse=True)
def registrations(tmp_path, monkeypatch):
    """Counts the registrations, each of which gives other landmarks."""
    calls = []

    def register(model, name):
        calls.append(name)
        return SurfacePoints.at_vertices(np.arange(128) + len(calls))

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(landmark_cache, "register_landmarks", register)
    return calls


def test_a_model_is_registered_once_and_only_ids_and_weights_are_kept(tmp_path, registrations):
    first, second = cached_landmarks(open_body(), "first"), cached_landmarks(open_body(), "renamed")

    assert registrations == ["first"]
    np.testing.assert_array_equal(first.corners, second.corners)
    [entry] = (tmp_path / "etch" / "landmarks").iterdir()
    with np.load(entry) as arrays:
        assert {key: array.shape for key, array in arrays.items()} == {"corners": (128, 3), "weights": (128, 3)}


def test_another_model_method_or_open_body_is_registered_anew(registrations, monkeypatch):
    body = open_body()
    taller = replace(body, template=1.01 * body.template)
    moved_landmarks = replace(body, landmarks=SurfacePoints.at_vertices(np.arange(128)))

    cached_landmarks(body, "first")
    cached_landmarks(taller, "model")
    monkeypatch.setattr(landmark_cache, "METHOD_VERSION", -1)
    cached_landmarks(body, "method")
    monkeypatch.setattr(landmark_cache, "open_body", lambda: taller)
    cached_landmarks(body, "open body")
    monkeypatch.setattr(landmark_cache, "open_body", lambda: moved_landmarks)
    cached_landmarks(body, "landmarks")

    assert registrations == ["first", "model", "method", "open body", "landmarks"]


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:1000] + b"\xff" + data[1001:]])
def test_a_damaged_entry_is_replaced(tmp_path, registrations, damage):
    cached_landmarks(open_body(), "first")
    [entry] = tmp_path.rglob("*.npz")
    entry.write_bytes(damage(entry.read_bytes()))

    cached_landmarks(open_body(), "repair")
    cached_landmarks(open_body(), "third")

    assert registrations == ["first", "repair"]


def test_a_cache_folder_that_cannot_be_written_is_done_without(tmp_path):
    # Permission bits would not stop root.
    (tmp_path / "etch").touch()

    assert len(cached_landmarks(open_body(), "model")) == 128

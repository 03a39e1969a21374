"""What the tests of every source share."""

import pickle

import numpy as np

from etch_core.datasets.catalogue import open_source
from etch_core.datasets.probing import plan_probe, refuse_wrong_settings
from etch_core.datasets.settings import DatasetSettings


def source_of(kind, url, **options):
    return open_source(DatasetSettings(kind=kind, source=url, **options))


def assert_reads_back(source, written, tolerance_m=1e-5):
    """Returns the frames listed, by id, and loads them as a worker would: from a pickled copy of the source."""
    listed = {frame.frame_id: frame for frame in source.list_frames().frames}
    assert set(listed) == set(written)
    for frame_id, frame in listed.items():
        loaded, expected = pickle.loads(pickle.dumps(source)).load(frame), written[frame_id]
        np.testing.assert_allclose(loaded.scan.vertices, expected.scan.vertices, atol=1e-5)
        np.testing.assert_array_equal(loaded.scan.faces, expected.scan.faces)
        np.testing.assert_allclose(loaded.body.mesh.vertices, expected.body.mesh.vertices, atol=1e-5)
        np.testing.assert_array_equal(loaded.body.mesh.faces, expected.body.mesh.faces)
        np.testing.assert_allclose(loaded.body.joints, expected.body.joints, atol=tolerance_m)
    return listed


def probed(source):
    """The frames, once a few of them have been tried as a run would."""
    frames = source.list_frames().frames
    refuse_wrong_settings(plan_probe(source, frames))
    return frames


def fingerprints(source):
    return {frame.frame_id: frame.fingerprint for frame in source.list_frames().frames}


def changed_frames(source, before):
    return {frame_id for frame_id, now in fingerprints(source).items() if before.get(frame_id) != now}

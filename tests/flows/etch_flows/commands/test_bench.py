import subprocess
import sys

from etch_core.scans.reading import read_scan
from etch_flows.bench.inputs import FACES, scanned_person
from etch_flows.bench.reading import large_files
from etch_flows.bench.timing import Stopwatch, Timing


def test_a_part_prints_each_feature_beside_its_baseline(etch):
    title, headings, *rows = etch("bench", "reading", "--quick").strip().splitlines()

    assert (title, headings.split()[0]) == ("reading", "Feature")
    assert [row.split(",")[0] for row in rows if "trimesh" in row] == ["OBJ", "PLY", "GLB", "STL"]
    assert FACES <= len(scanned_person(0).scan.faces) < FACES + 3


def test_the_large_files_are_scans_of_the_size_asked_for(tmp_path):
    for name, pieces in large_files(400_000):
        (tmp_path / name).write_bytes(b"".join(pieces))
        scan = read_scan(tmp_path / name)

        assert (len(scan.vertices), len(scan.faces)) == (400_000, 800_000 * name.startswith("mesh"))


def test_the_ratio_is_how_many_times_as_fast_a_feature_is():
    assert Timing("ours", 0.05, "theirs", 2.0).cells() == ("ours", "50 ms", "theirs", "2.00 s", "40", "")


def test_cpu_time_includes_that_of_a_command():
    busy = [sys.executable, "-c", "import time\nwhile time.process_time() < 0.2: pass"]

    assert Stopwatch(cpu_time=True).once(lambda: subprocess.run(busy, check=True)) > 0.15

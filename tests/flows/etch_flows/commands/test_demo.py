import re
from pathlib import Path


def test_the_demo_scores_both_models_and_can_be_run_twice(etch):
    for version in (1, 2):
        output = etch("demo", "--frames", 6, "--minutes", 0.001)

        scores = re.findall(r"^(\S+): V2V [\d.]+ cm, MPJPE [\d.]+ cm \(2 frames scored, 0 failed\)$", output, re.M)
        assert scores == ["shipped", f"demo-tuned@{version}"]
        assert [Path(path).is_file() for path in re.findall("Report: (.*)", output)] == [True, True]

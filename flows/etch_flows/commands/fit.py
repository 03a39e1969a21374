"""`etch fit`. It starts no server and imports no orchestrator."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, Literal

from etch_core.errors import InputError
from etch_flows.progress import progress


def fit(
    *scans: Path,
    out: Path,
    units: Literal["auto", "m", "cm", "mm", "in", "unknown"] = "auto",
    sequence: bool = False,
    body_model: str | None = None,
    gender: Literal["neutral", "female", "male"] | None = None,
    model: str | None = None,
    store: str | None = None,
    workers: int | None = None,
) -> int:
    """
    Parameters
    ----------
    scans
        Files or folders: PLY, OBJ, GLB, STL, OFF, PCD, XYZ, NPY or NPZ, as meshes or bare points.
    out
        The folder for each scan's .ply, .npz and .png, and for fits.parquet.
    units
        The scans' unit. With auto, each scan's own is found, or else estimated. With unknown, it is always estimated.
    sequence
        The scans of a folder are the frames of one person: fit them with one shape and a smooth motion.
    body_model
        Your SMPL, SMPL-H or SMPL-X: a file, a folder or the official download. By default, the open body.
    gender
        Which of the body model's genders to fit. By default the neutral one, or else the only one.
    model
        Trained weights from the store, as name or name@version. By default, the shipped ones.
    store
        Where --model is looked up. By default ETCH_STORE, or else ./etch-store.
    workers
        How many processes fit. By default one for each core, as far as the scans and the memory warrant.
    """
    from etch_core.body.files import load_body_model
    from etch_core.fitting import fit_folder, outputs, processes
    from etch_core.fitting.naming import TABLE
    from etch_core.fitting.scan import network_for
    from etch_core.fitting.sequence import solve_takes
    from etch_core.fitting.steps import Failure, Fitter, Solved
    from etch_core.fitting.takes import group_takes
    from etch_core.store.models import load_weights

    if not scans:
        raise InputError("Name at least one scan or folder: etch fit SCAN... --out DIR")
    if urls := [path for path in (*scans, out) if re.match(r"\w\w+:/", str(path))]:
        raise InputError(
            f"{urls[0]} looks like a URL. `etch fit` takes local paths; the `fit` deployment takes buckets."
        )
    if workers is not None and workers < 1:
        raise InputError(f"--workers is {workers}. Give 1 or more, or leave it out.")
    # Whatever would fail for every scan fails here, once.
    stems, load_body = fit_folder.plan_stems(scans, out), partial(load_body_model, body_model, gender)
    load_body()
    fitter = Fitter(fit_folder.read_input, load_body, load_weights(model, store), units)
    network_for(fitter.weights)
    outputs.read_table(str(out.absolute()))
    out.mkdir(parents=True, exist_ok=True)
    useful = min(workers, len(stems)) if workers else processes.useful_workers(stems)

    def spread(title: str, unit: str, steps: Sequence[Callable[[Fitter], Any]]) -> Generator[Any]:
        if steps:
            with progress(title, len(steps), unit) as advance:
                for result in attempt(steps):
                    yield result
                    advance(1)

    waves: Iterable[Mapping[str, Solved | Failure | None]]
    rows: list[outputs.FitRow] = []
    with ExitStack() as stack:
        stack.callback(fit_folder.update_table, out, rows)
        attempt = stack.enter_context(processes.pool(fitter, useful))
        waves = solve_takes(group_takes(stems), units, spread) if sequence else [dict.fromkeys(stems)]
        for wave in waves:
            steps = [partial(fit_folder.write_fit, scan, stems[scan], solved) for scan, solved in wave.items()]
            with closing(spread("Writing" if sequence else "Fitting", "scans", steps)) as results:
                for scan, row in zip(wave, results, strict=True):
                    if isinstance(row, Failure):
                        row = fit_folder.write_failure(scan, stems[scan], row.message)
                        print(f"{row.status:<9} {row.message}", file=sys.stderr)
                    else:
                        written = out / Path(f"{stems[scan]}.ply").relative_to(out.resolve())
                        result = f"{written}, expected error {row.expected_error_cm:.1f} cm"
                        print(f"{row.status:<9} {Path(scan).name} -> {result}. {row.message}")
                    rows.append(row)
    counts = Counter(row.status for row in rows)
    print(f"{counts['ok']} ok, {counts['uncertain']} uncertain, {counts['failed']} failed: {out / TABLE}")
    return int(counts["failed"] > 0)

"""From a folder or bucket of scans without true bodies to one of fits."""

from dataclasses import dataclass

from etch_core.datasets.settings import Location
from etch_core.errors import InputError
from etch_core.fitting.batch import DEFAULT_FIT, FitSettings, plan_batch, write_table
from etch_core.store.files import Store
from etch_core.store.leases import job_lease
from etch_flows.notices import alone_on, notice
from etch_flows.resources import LOCAL, Resources
from etch_flows.server import flow
from etch_flows.workers import connect
from etch_tasks.fitting import fit_batch

_SCANS_A_TASK = 16


@dataclass(frozen=True)
class Fitted:
    table: str
    scans: int
    computed: int


@flow
def fit(scans: Location, out: Location, settings: FitSettings = DEFAULT_FIT, resources: Resources = LOCAL) -> Fitted:
    """Fits the scans that are new, or whose fit is stale. Fails, after fitting the others, if one of them fails.

    Args:
        scans: A folder or s3:// URL of scans, at any depth.
        out: The folder or s3:// URL for each scan's .ply, .npz and .png, and for fits.parquet.
        settings: The weights, the body model and the units.
        resources: The store and the workers.
    """
    if resources.device == "cuda":
        raise InputError(
            "The fit flow runs on CPU workers, where reading a scan costs as much as fitting it. Use device auto."
        )
    store = Store.open(resources.store, create=True)
    with job_lease(store), alone_on(store, f"folder {out.rstrip('/')}"):
        batch, todo, found = plan_batch(store, scans, out, settings)
        jobs, results = [todo[start : start + _SCANS_A_TASK] for start in range(0, len(todo), _SCANS_A_TASK)], []
        if jobs:
            with connect(resources, store, len(jobs)) as workers:
                results = workers.map(fit_batch, jobs, "Fitting", len(todo), "scans", batch=batch)
        table = write_table(batch)
    if failed := [row for rows in results for row in rows if row.status == "failed"]:
        raise InputError(f"{len(failed):,} of {len(todo):,} scans failed; see {table}. {failed[0].message}")
    notice(f"Fitted {len(todo):,} of {found:,} scans on CPU; any others were up to date: {table}")
    return Fitted(table, found, len(todo))

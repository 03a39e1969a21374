from collections.abc import Sequence

from etch_core.fitting.batch import Batch, Receipt, fit_scans
from etch_core.fitting.outputs import FitRow
from etch_core.store.files import Store
from etch_tasks.orchestrator import stage
from etch_tasks.progress import Reporter


@stage
def fit_batch(
    store: Store, job: Sequence[Receipt], advance: Reporter, batch: Batch, isolated: bool = False
) -> list[FitRow]:
    return fit_scans(store, batch, job, advance, isolated)

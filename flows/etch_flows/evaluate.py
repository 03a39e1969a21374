"""From a dataset and a model to metrics and a report."""

from etch_core.datasets.selection import EVERY_FRAME, Selection
from etch_core.evaluation.planning import plan_evaluation
from etch_core.evaluation.settings import PAPER_PROTOCOL, EvaluationSettings
from etch_core.store.evaluations import commit_evaluation, find_evaluation
from etch_core.store.files import Store
from etch_core.store.leases import job_lease
from etch_core.store.records import Evaluation
from etch_core.store.references import SHIPPED
from etch_flows.resources import LOCAL, Resources
from etch_flows.server import flow
from etch_flows.workers import connect
from etch_tasks.evaluation import fit, infer, metrics, report


@flow
def evaluate(
    dataset: str,
    model: str = SHIPPED,
    settings: EvaluationSettings = PAPER_PROTOCOL,
    selection: Selection = EVERY_FRAME,
    resources: Resources = LOCAL,
) -> Evaluation:
    """Infers, fits, scores and reports. An evaluation that is already stored is returned as it is.

    Args:
        dataset: A reference: name or name@version.
        model: A reference: name (its promoted version), name@version, name@latest or shipped.
        settings: The split and the protocol. The defaults are the paper's.
        selection: Which frames of the split to keep.
        resources: The store, the workers and the device.
    """
    store = Store.open(resources.store)
    with job_lease(store):
        plan = plan_evaluation(store, dataset, model, settings, selection)
        if finished := find_evaluation(store, plan.id):
            return finished
        fitted = store.list("fits")
        todo = [job for job in plan.jobs if job.path not in fitted]
        with connect(resources, store, len(todo), network=True) as workers:
            if frames := sum(len(job.inference.frame_ids) for job in todo):
                able, inferences = workers.for_network("Inference"), [job.inference for job in todo]
                able.map(infer, inferences, "Inferring", frames, "frames", device=able.device)
                workers.map(fit, todo, "Fitting", frames, "frames")
            evaluation = workers.run(metrics, plan)
            workers.run(report, plan, evaluation=evaluation)
        return commit_evaluation(store, evaluation)

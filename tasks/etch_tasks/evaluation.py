from etch_core.evaluation.fitting import fit_shard
from etch_core.evaluation.planning import EvaluationPlan, FitJob, InferenceJob, ScoringJob
from etch_core.evaluation.predictions import score_shard
from etch_core.evaluation.scores import score_evaluation
from etch_core.networks.device import Device, choose_device
from etch_core.reports.evaluation import write_report
from etch_core.store.files import Store
from etch_core.store.records import Evaluation
from etch_tasks.orchestrator import stage
from etch_tasks.progress import Reporter


@stage
def infer(store: Store, job: InferenceJob, advance: Reporter, device: Device, isolated: bool = False) -> str:
    from etch_core.evaluation.inference import infer_shard  # The flow that hands this out needs no torch.

    return store.locate(infer_shard(store, job, advance, choose_device(device), isolated))


@stage
def fit(store: Store, job: FitJob, advance: Reporter, isolated: bool = False) -> str:
    return store.locate(fit_shard(store, job, advance, isolated))


@stage
def score(store: Store, job: ScoringJob, advance: Reporter, isolated: bool = False) -> str:
    return store.locate(score_shard(store, job, advance, isolated))


@stage
def metrics(store: Store, job: EvaluationPlan) -> Evaluation:
    return score_evaluation(store, job)


@stage
def report(store: Store, job: Evaluation) -> str:
    write_report(store, job)
    return store.locate(job.report_path)

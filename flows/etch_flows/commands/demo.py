"""`etch demo`: every flow once, on one server and one cluster."""

from etch_core.datasets.settings import DatasetSettings
from etch_core.store.files import Store
from etch_core.store.lineage import TrainingSettings
from etch_core.store.references import SHIPPED
from etch_flows.commands.output import evaluation_summary
from etch_flows.commands.stages import Place, begin_helpers, print_preprocessed
from etch_flows.resources import LOCAL

_DATASET, _MODEL = "demo", "demo-tuned"
# More would save seconds and cost a gigabyte each.
_WORKERS = 2


def demo(*, frames: int = 128, minutes: float = 0.4, place: Place = LOCAL) -> None:
    """
    Parameters
    ----------
    frames
        How many frames to generate.
    minutes
        How long to fine-tune.
    """
    begin_helpers(place)
    from etch_flows.cluster import shared_cluster
    from etch_flows.evaluate import evaluate
    from etch_flows.preprocess import preprocess
    from etch_flows.train import train

    people, tuning = DatasetSettings(kind="synthetic", frames=frames), TrainingSettings(start=SHIPPED, minutes=minutes)
    store = Store.open(place.store, create=True)
    with shared_cluster(place, _WORKERS) as resources:
        print("1/3 Generating dressed people and their ground truth. The first run also compiles.", flush=True)
        preprocessed = preprocess(_DATASET, people, resources=resources)
        print_preprocessed(preprocessed)
        dataset = preprocessed.dataset.reference

        print("2/3 Fine-tuning the shipped model on the train split.", flush=True)
        tuned = train(_MODEL, [dataset], tuning, resources)

        print("3/3 Evaluating both models on the val split.", flush=True)
        evaluations = [evaluate(dataset, model, resources=resources) for model in (SHIPPED, tuned.reference)]

    for evaluation in evaluations:
        print(f"\n{evaluation.model}: {evaluation_summary(evaluation)}\nReport: {store.locate(evaluation.report_path)}")
    print("\nThe shipped model has learnt from this generator, so tuning on it shows the steps, not a gain.")
    print("Fit a scan of your own with: etch fit SCAN --out fits")

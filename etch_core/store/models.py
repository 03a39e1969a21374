"""Trained models by reference. `load_weights("name@2", store_url)` returns the weights as bytes."""

from dataclasses import dataclass

from etch_core.errors import InputError
from etch_core.store.files import Store
from etch_core.store.records import ModelVersion, Promotion, StoredFile
from etch_core.store.references import SHIPPED, SHIPPED_FILE, Reference
from etch_core.store.versions import decisions, models, promotions


@dataclass(frozen=True)
class StoredWeights:
    reference: str
    file: StoredFile
    model: ModelVersion | None
    """None for the shipped weights."""


def load_weights(reference: str | None, store_url: str | None = None) -> bytes:
    """No reference, or `shipped`, needs no store. With no URL, the store is `ETCH_STORE` or else `./etch-store`."""
    if reference is None or reference == SHIPPED:
        return SHIPPED_FILE.read_bytes()
    store = Store.open(store_url)
    return store.read_checked(resolve_model(store, reference).weights)


def pin_weights(store: Store, reference: str) -> StoredWeights:
    """The shipped weights are copied into the store, so that every worker, and every later release, gets the same."""
    if reference == SHIPPED:
        return StoredWeights(SHIPPED, store.add("weights", load_weights(SHIPPED), ".safetensors"), None)
    model = resolve_model(store, reference)
    return StoredWeights(model.reference, model.weights, model)


def resolve_model(store: Store, text: str) -> ModelVersion:
    """A bare name is its promoted version."""
    reference = Reference.parse(text)
    if reference.name == SHIPPED:
        raise InputError(f"{SHIPPED!r} means the weights in the package, which have no versions in the store.")
    if reference.version is None:
        if not (version := promoted_version(store, reference.name)):
            raise InputError(
                f"No version of {reference.name} is promoted: the first was worse than the weights that it started "
                f"from. Name a version, as {reference.name}@latest, or run `etch promote {reference.name}`."
            )
        text = f"{reference.name}@{version}"
    return models(store).resolve(text)


def promoted_version(store: Store, name: str) -> int | None:
    """The first version is promoted at once and needs no record, unless a refresh has found it to be worse."""
    if promotion := promotions(store).latest(name):
        return promotion.promoted
    was_judged = 1 in decisions(store).index(name).get(name, ())
    return None if was_judged and not decisions(store).read(name, 1).promoted else 1


def promote(store: Store, reference: str) -> ModelVersion:
    """Makes a version the one that its bare name means. A bare name promotes the newest."""
    model = models(store).resolve(reference)
    promotions(store).commit(
        model.name, lambda number, _: Promotion(name=model.name, version=number, promoted=model.version)
    )
    return model

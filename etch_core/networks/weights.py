"""Networks as safetensors files, which name their recipe and size in their metadata."""

import json
import math
from dataclasses import asdict

import safetensors.torch
from safetensors import SafetensorError

from etch_core.body.model import open_body
from etch_core.errors import InputError
from etch_core.networks.fast.network import FastNetwork, FastSize
from etch_core.networks.paper.design import PaperDesign
from etch_core.networks.paper.network import PaperNetwork
from etch_core.store.references import SHIPPED_FILE

AnyNetwork = FastNetwork | PaperNetwork

# Raise this when old tensors would mean something else: other features, other frames or other landmarks.
WEIGHTS_FORMAT = 1


def shipped_weights() -> bytes:
    return SHIPPED_FILE.read_bytes()


def save_network(network: AnyNetwork) -> bytes:
    recipe, size = (
        ("fast", asdict(network.size)) if isinstance(network, FastNetwork) else ("paper", asdict(network.design))
    )
    description = {
        "format": WEIGHTS_FORMAT,
        "recipe": recipe,
        "size": size,
        "open_body": open_body().digest,
        "error_gain": network.error_gain,
    }
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    return safetensors.torch.save(tensors, metadata={"etch": json.dumps(description)})


def load_network(weights: bytes) -> AnyNetwork:
    try:
        tensors = safetensors.torch.load(weights)
        # The library reads metadata only from a path. The header is JSON, after its length in eight bytes.
        header = json.loads(weights[8 : 8 + int.from_bytes(weights[:8], "little")])
        description = json.loads(header["__metadata__"]["etch"])
        known = description["format"] == WEIGHTS_FORMAT and description["recipe"] in ("fast", "paper")
        if known:
            is_fast, size = description["recipe"] == "fast", description["size"]
            network = FastNetwork(FastSize(**size)) if is_fast else PaperNetwork(PaperDesign(**size))
            network.load_state_dict(tensors)
            network.error_gain = float(description.get("error_gain", 1))
            if not 0 < network.error_gain < math.inf:
                raise ValueError(f"its error gain is {network.error_gain}")
    except (SafetensorError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"The model's weights are damaged or were not made by `etch train`: {error}") from error
    if not known:
        raise InputError(f"The model's weights ({description}) come from a newer release. Upgrade etch to use them.")
    return network.eval()

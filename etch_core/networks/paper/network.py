"""The `paper` recipe: each point predicts its tightness, a label and a confidence, and the points vote for markers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.nn import functional

from etch_core.body.markers import MARKERS
from etch_core.body.model import open_body
from etch_core.fitting.solver import fit_markers
from etch_core.networks.interface import Prediction
from etch_core.networks.paper.confidence import ConfidenceHead
from etch_core.networks.paper.correspondence import dense_prediction, fit_correspondences, inward_normals
from etch_core.networks.paper.design import SIZES, PaperDesign
from etch_core.networks.paper.direction import DirectionHead
from etch_core.networks.paper.encoder import Encoder
from etch_core.networks.paper.neighbourhoods import Clouds, Neighbourhoods, find_neighbourhoods
from etch_core.networks.paper.transformer import PointTransformer, dense_layer
from etch_core.networks.paper.voting import Ballot
from etch_core.targets.field import TightnessField

MAGNITUDE_PER_M = 10.0
_DIRECTIONS_AT_ONCE = {"cpu": 128, "cuda": 2048}


@dataclass(frozen=True, eq=False)
class Outputs:
    """The clouds of a batch follow one another."""

    magnitude: Float[Tensor, "points"]
    """In decimetres."""
    correspondence: Float[Tensor, "points 86"] | Float[Tensor, "points 3"]
    """The labels' logits or, if dense, the position at rest."""
    confidence: Float[Tensor, "points"] | None
    directions: Callable[[Int[Tensor, "chosen"]], Float[Tensor, "chosen 3"]] | None
    """From cloth to skin. A call, because it is a third of the arithmetic and a vote needs only 258 of them."""


def centred(points: Float[np.ndarray, "points 3"]) -> Float[np.ndarray, "points 3"]:
    """On the bounding box. The Point Transformers read coordinates, so the place of a scan would change its labels."""
    return np.asarray(points - (points.min(axis=0).astype(np.float64) + points.max(axis=0)) / 2)


class PaperNetwork(nn.Module):
    error_gain = 1.0

    def __init__(self, design: PaperDesign) -> None:
        super().__init__()
        self.design, self.size = design, (size := SIZES[design.size])
        channels, narrow, wide = size.encoder[-1].channels, size.magnitude_widths[0], size.label_widths[0]
        self.encoder = Encoder(size)
        self.magnitude_trunk = PointTransformer(3 + channels, size.magnitude_widths, size.blocks)
        self.magnitude = _head(narrow, narrow, 1)
        self.label_trunk = PointTransformer(3 + channels, size.label_widths, size.blocks)
        self.label = _head(wide, wide, 3 if design.is_dense else MARKERS)
        self.confidence = None if design.is_dense else ConfidenceHead(wide, size.confidence_width)
        match design.direction_features:
            case "equivariant":
                self.direction: nn.Module = DirectionHead(channels, size.heads, size.direction_width)
            case "xyz":
                self.direction_trunk = PointTransformer(3, size.magnitude_widths, size.blocks)
                self.direction = _head(narrow, size.direction_width, 3)
            case "invariant":
                self.direction = _head(channels, size.direction_width, 3)
        for parameter in self.parameters():
            if parameter.ndim > 1:
                nn.init.xavier_uniform_(parameter)

    def neighbourhoods(self, clouds: Clouds) -> Neighbourhoods:
        return find_neighbourhoods(clouds, self.size, next(self.parameters()))

    def forward(self, clouds: Clouds | Neighbourhoods) -> Outputs:
        near = clouds if isinstance(clouds, Neighbourhoods) else self.neighbourhoods(clouds)
        equivariant = self.encoder(near)
        # The mean over rotations comes before the interpolation, which then has a sixtieth of the work.
        invariant = near.from_encoder.blend(equivariant.mean(dim=1), power=2)
        inputs = torch.cat([near.points, invariant], dim=1)
        features = self.label_trunk(inputs, near)
        correspondence = self.label(features)
        plain = self.direction_trunk(near.points, near) if self.design.direction_features == "xyz" else invariant

        def directions(chosen: Int[Tensor, "chosen"]) -> Float[Tensor, "chosen 3"]:
            if not isinstance(self.direction, DirectionHead):
                return functional.normalize(self.direction(plain[chosen]), dim=1)
            tokens = near.from_encoder.of(chosen).blend(equivariant.flatten(1), power=2)
            return torch.as_tensor(self.direction(tokens.view(-1, *equivariant.shape[1:])))

        return Outputs(
            self.magnitude(self.magnitude_trunk(inputs, near))[:, 0],
            correspondence,
            self.confidence(features, correspondence.softmax(dim=1)) if self.confidence else None,
            directions if self.design.direction_features else None,
        )

    @torch.inference_mode()
    def predict(self, points: Float[np.ndarray, "points 3"]) -> Prediction:
        """A cloud denser than the network's own is dealt into several of that density, and all their points vote."""
        count, clouds = len(points), max(1, round(len(points) / self.size.points))
        local = centred(points)
        outputs: Outputs = self(np.resize(local, (clouds, -(-count // clouds), 3)))
        magnitude_m = outputs.magnitude[:count].cpu().numpy() / MAGNITUDE_PER_M

        @torch.inference_mode()
        def tightness(chosen: Int[np.ndarray, "chosen"]) -> Float[np.ndarray, "chosen 3"]:
            assert outputs.directions
            device = outputs.magnitude.device
            parts = torch.split(torch.from_numpy(chosen).to(device), _DIRECTIONS_AT_ONCE[device.type])
            directions = torch.cat([outputs.directions(part) for part in parts])
            return np.asarray(directions.cpu().numpy() * magnitude_m[chosen, None])

        if outputs.confidence is None:
            rest = outputs.correspondence[:count].cpu().numpy()
            if outputs.directions:
                vectors = tightness(np.arange(count))
            else:
                vectors = inward_normals(rest, fit_correspondences(rest, local).parameters) * magnitude_m[:, None]
            return dense_prediction(local, points[0] - local[0], rest, vectors)

        label = outputs.correspondence[:count].argmax(dim=1).cpu().numpy()
        confidence = outputs.confidence[:count].cpu().numpy()
        ballot = Ballot.of(label, confidence)
        markers = ballot.markers(points[ballot.voters] + tightness(ballot.voters.ravel()).reshape(MARKERS, -1, 3))

        def field() -> TightnessField:
            from etch_core.body.posing import pose_body  # A bare training host lacks its library.

            vectors, body = tightness(np.arange(count)), open_body()
            skin = pose_body(body, fit_markers(body, markers).parameters).mesh.vertices
            return TightnessField(vectors, label, confidence, KDTree(skin).query(points + vectors)[1])

        return Prediction(markers, field)


def _head(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(*dense_layer(inputs, hidden), nn.Linear(hidden, outputs))

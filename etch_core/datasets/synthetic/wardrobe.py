"""Random outfits of sewn clothes, worn in layers. Lengths are in metres."""

import numpy as np
from jaxtyping import Float

from etch_core.datasets.synthetic.anatomy import ANKLE, ELBOW, HIP, KNEE, NECK, SHOULDER, WAIST, WRIST
from etch_core.datasets.synthetic.draping import Draped, Fabric, Figure, Sewn, drape
from etch_core.datasets.synthetic.sewing import Cut, sew_skirt, sew_top, sew_trousers
from etch_core.datasets.synthetic.variety import blurred
from etch_core.mesh import Mesh


def sewn_clothes(figure: Figure, down: Float[np.ndarray, "3"], rng: np.random.Generator) -> list[Mesh]:
    dresser = _Dresser(figure, down, rng)
    way, jacket = rng.random(), rng.random() < 0.25
    if way < 0.07:
        dresser.top(rng.uniform(KNEE - 0.6, HIP - 0.4), long_sleeves=rng.random() < 0.35)
    else:
        waist = rng.uniform(HIP + 0.5, WAIST + 0.25)
        if way < 0.22:
            dresser.skirt(waist + 0.2)
        else:
            dresser.trousers(waist)
        if not jacket and rng.random() < 0.96:
            tucked = rng.random() < 0.3
            hem = waist - 0.1 if tucked else rng.uniform(HIP - 0.25, waist)
            dresser.top(hem, long_sleeves=rng.random() < 0.5, gathered=tucked or rng.random() < 0.15)
    if jacket:
        hem = rng.uniform(KNEE - 0.3, HIP - 0.2) if rng.random() < 0.25 else rng.uniform(HIP - 0.3, HIP + 0.6)
        dresser.top(hem, long_sleeves=True, gathered=hem > HIP and rng.random() < 0.3, padded=True)
    return dresser.worn


class _Dresser:
    def __init__(self, figure: Figure, down: Float[np.ndarray, "3"], rng: np.random.Generator) -> None:
        self.figure, self.down, self.rng = figure, down, rng
        self.beneath_m = np.zeros(len(figure.at_rest.vertices))
        self.worn: list[Mesh] = []
        self.looseness = float(np.exp(rng.normal(-0.35, 0.4)))

    def top(self, hem: float, long_sleeves: bool, gathered: bool = False, padded: bool = False) -> None:
        rng, ease = self.rng, self.ease(0.01 if padded else 0.006)
        flare = rng.uniform(-0.1, 0.25) if hem < HIP - 0.35 else rng.uniform(-0.25, 0.04)
        trunk = self.cut(ease, flare, 0.25 if hem < HIP - 0.35 else 0.01 + 4 * ease, gathered)
        sleeves = self.cut(ease * rng.uniform(0.7, 1.6), rng.uniform(-0.12, 0.01), 0.003 + 2 * ease, rng.random() < 0.4)
        cuff = rng.uniform(WRIST - 0.2, WRIST + 0.06) if long_sleeves else rng.uniform(SHOULDER - 0.2, ELBOW + 0.4)
        neckline, dip = NECK + rng.uniform(-0.12, 0.12), rng.uniform(0.1, 0.7)
        thickness_m = self.ease(0.007 if padded else 0.003)
        self.wear(sew_top(self.figure, neckline, dip, hem, cuff, trunk, sleeves), thickness_m)

    def trousers(self, waist: float) -> None:
        rng, ease = self.rng, self.ease(0.006)
        hem = rng.uniform(ANKLE - 0.3, ANKLE + 0.1) if rng.random() < 0.75 else rng.uniform(KNEE - 0.5, HIP - 0.4)
        legs = self.cut(ease, rng.uniform(-0.11, 0.0), 0.006 + 4 * ease, rng.random() < 0.2)
        seat = Cut((0.002, ease), rng.uniform(0.05, 0.25), rng.uniform(-0.5, 0), 0.01 + ease, False)
        crotch_drop_m = rng.random() * (0.02 + 4 * min(ease, 0.02))
        self.wear(sew_trousers(self.figure, waist, hem, crotch_drop_m, seat, legs), self.ease(0.003))

    def skirt(self, waist: float) -> None:
        rng = self.rng
        hem = rng.uniform(KNEE - 0.3, HIP - 0.4) if rng.random() < 0.65 else rng.uniform(ANKLE, KNEE)
        flare = rng.uniform(-0.1, 0.1) if rng.random() < 0.5 else rng.uniform(0.1, 0.45)
        cut = Cut((0.002, self.ease(0.015)), 0.2, flare, 0.4, False)
        self.wear(sew_skirt(self.figure, waist, hem, cut), self.ease(0.003))

    def ease(self, median_m: float) -> float:
        return float(self.looseness * median_m * np.exp(min(self.rng.normal(0, 0.65), 1.6)))

    def cut(self, ease: float, flare: float, most_slack_m: float, gathered: bool) -> Cut:
        start, end = ease * np.exp(self.rng.normal(0, 0.4, 2))
        return Cut((start, end), self.rng.uniform(0.05, 0.35), flare, most_slack_m, gathered)

    def wear(self, sewn: Sewn, thickness_m: float) -> None:
        rng = self.rng
        # Canvas and leather keep the form that they were sewn in.
        fall_m = rng.uniform(0.0005, 0.003) * (rng.random() < 0.7)
        fabric = Fabric(fall_m, rng.uniform(0.1, 1), float(np.exp(rng.uniform(np.log(0.01), np.log(0.2)))))
        draped = drape(sewn, fabric, self.figure, self.beneath_m + thickness_m, self.down)
        self.worn.append(self.hemmed(self.folded(sewn, draped, thickness_m), draped))
        # What is worn on top presses loose cloth flat.
        covered = np.zeros_like(self.beneath_m)
        covered[draped.over] = np.minimum(draped.gap_m, thickness_m + 0.012)
        self.beneath_m = np.maximum(self.beneath_m, blurred(covered))

    def folded(self, sewn: Sewn, draped: Draped, thickness_m: float) -> Mesh:
        """Folds run every way, and are as deep as the gap allows."""
        rng = self.rng
        waves = rng.normal(size=(3, 8)) * rng.uniform(10, 60, 8) * np.exp(rng.normal(0, 0.5, (3, 1)))
        folds = np.sin((sewn.cloth.vertices @ waves + rng.uniform(0, 7, 8)).astype(np.float32)).sum(axis=1) / 2
        room_m = (draped.gap_m - thickness_m).clip(0, 0.025) + 0.002
        depth_m = room_m * np.tanh(rng.uniform(0.05, 0.6) * folds)
        return Mesh(draped.cloth.vertices + depth_m[:, None] * draped.cloth.vertex_normals(), draped.cloth.faces)

    def hemmed(self, cloth: Mesh, draped: Draped) -> Mesh:
        """Most scans close the gap between a hem and the skin."""
        if self.rng.random() < 0.3:
            return cloth
        count, (starts, ends) = len(cloth.vertices), (cloth.faces.ravel(), np.roll(cloth.faces, -1, axis=1).ravel())
        # Around a vertex of the hem, the edges that leave and those that arrive differ by one each.
        on_hem = np.bincount(starts, ends, count) != np.bincount(ends, starts, count)
        starts, ends = (side[on_hem[starts] & on_hem[ends]] for side in (starts, ends))
        walls = np.stack([ends, starts, starts + count, ends, starts + count, ends + count], axis=1).reshape(-1, 3)
        return Mesh(
            np.vstack([cloth.vertices, self.figure.posed.vertices[draped.over]]), np.vstack([cloth.faces, walls])
        )

"""Random outfits, from bare skin to long coats, with hair, hats and shoes. Lengths are in metres."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from etch_core.datasets.synthetic.anatomy import (
    ANKLE,
    CHEST,
    ELBOW,
    HIP,
    KNEE,
    NECK,
    SHOULDER,
    WAIST,
    WRIST,
    Anatomy,
)
from etch_core.datasets.synthetic.cloth import TUBE_SIDES, Lump, Shell, Tube
from etch_core.mesh import lengths

OUTFIT_SHARES = {"tight": 0.1, "casual": 0.36, "baggy": 0.2, "skirt": 0.1, "dress": 0.13, "coat": 0.11}
_RING_MEMBERS = 56
Region = Bool[np.ndarray, "vertices"]


@dataclass(frozen=True, eq=False)
class Outfit:
    name: str
    pieces: tuple[Shell | Tube | Lump, ...]


def random_outfit(anatomy: Anatomy, rng: np.random.Generator, name: str | None = None) -> Outfit:
    name = name or str(rng.choice(list(OUTFIT_SHARES), p=list(OUTFIT_SHARES.values())))
    tailor = _Tailor(anatomy, rng)
    low, high = {"tight": (0.001, 0.005), "baggy": (0.012, 0.04), "coat": (0.008, 0.03)}.get(name, (0.003, 0.018))
    top_ease, bottom_ease = np.exp(rng.uniform(np.log(low), np.log(high), 2))
    draped = name != "tight"
    if name in ("skirt", "dress"):
        tailor.skirt(rng.uniform(WAIST - 0.4, WAIST + 0.5), bottom_ease)
    if name not in ("skirt", "dress") or rng.random() < 0.15:
        tailor.trousers(min(bottom_ease, 0.016) if name == "coat" else bottom_ease, draped)
    hem = rng.uniform(ANKLE + 0.3, HIP - 0.3) if name == "coat" else rng.uniform(HIP - 0.25, WAIST)
    if name == "dress" and rng.random() < 0.3:
        hem = rng.uniform(ANKLE, HIP - 0.4)
    if draped or rng.random() < 0.6:
        tailor.top(hem, top_ease, draped, long_sleeves=name == "coat" or rng.random() < 0.45)
    return tailor.finish(name)


def random_accessories(anatomy: Anatomy, rng: np.random.Generator) -> Outfit:
    """All but the garments themselves."""
    tailor = _Tailor(anatomy, rng)
    tailor.collar_and_hood()
    return tailor.finish("accessories")


class _Tailor:
    def __init__(self, anatomy: Anatomy, rng: np.random.Generator) -> None:
        self.anatomy, self.rng = anatomy, rng
        self.level, self.reach, self.trunk = anatomy.level, anatomy.reach, ~anatomy.is_arm
        self.sides = anatomy.rest[:, 0] > 0, anatomy.rest[:, 0] < 0
        self.ease, self.tension = np.zeros((2, len(self.level)))
        self.pieces: list[Tube | Lump] = []

    def chance(self, share: float) -> bool:
        return bool(self.rng.random() < share)

    def finish(self, name: str) -> Outfit:
        self.hair_and_hat()
        self.shoes()
        self.extras()
        return Outfit(name, (self.shell(), *self.pieces))

    def shell(self) -> Shell:
        if self.chance(0.4):
            # A coarse scanner loses the face and the fingers.
            self.ease[self.ease == 0] = self.rng.uniform(-0.003, 0.002)
            self.tension = np.maximum(self.tension, self.rng.random())
        return Shell(self.anatomy, self.ease, self.tension, sag=self.rng.uniform(0, 0.8))

    def trousers(self, ease: float, draped: bool) -> None:
        rng = self.rng
        hem = rng.uniform(ANKLE - 0.5, ANKLE + 0.15) if self.chance(0.72) else rng.uniform(KNEE - 0.5, HIP - 0.25)
        self.cover(self.trunk & (self.level > hem) & (self.level < rng.uniform(HIP + 0.5, WAIST + 0.2)), 0.7 * ease)
        if draped and hem < HIP - 0.6 and self.chance(0.8):
            flare, cuffed = rng.uniform(-0.14, 0.04), self.chance(0.25)
            for side in self.sides:
                self.tube(
                    side & self.trunk, self.level, (HIP - 0.15, max(hem, 0.75)), ease, flare, 0.02 + 2 * ease, cuffed
                )

    def skirt(self, waist: float, ease: float) -> None:
        rng = self.rng
        flare = rng.uniform(-0.12, 0.15) if self.chance(0.55) else rng.uniform(0.1, 0.55)
        hem = rng.uniform(KNEE - 0.3, HIP - 0.3) if self.chance(0.6) else rng.uniform(ANKLE - 0.2, KNEE)
        self.tube(self.trunk, self.level, (waist, hem), ease, flare, rng.uniform(0.08, 0.3))

    def top(self, hem: float, ease: float, draped: bool, long_sleeves: bool) -> None:
        rng = self.rng
        cuff = rng.uniform(WRIST - 0.25, WRIST + 0.12) if long_sleeves else rng.uniform(SHOULDER - 0.3, ELBOW + 0.3)
        neckline = rng.uniform(NECK - 0.1, NECK + 0.15)
        body = self.trunk & (self.level > max(hem, HIP)) & ((self.level < neckline) | (self.reach > -0.5))
        self.cover((body & (self.anatomy.on_head[:, 1] < -1) | self.anatomy.is_arm) & (self.reach < cuff), 0.7 * ease)
        if not draped:
            return
        if hem < HIP - 0.25 or self.chance(0.8):
            long = hem < HIP - 0.25
            flare = rng.uniform(-0.1, 0.25) if long else rng.uniform(-0.3, 0.05)
            opening = int(rng.integers(1, 4)) if self.chance(0.35 if long else 0.1) else 0
            slack = rng.uniform(0.08, 0.22) if long else 0.03 + 2 * ease
            self.tube(self.trunk, self.level, (CHEST, hem), ease, flare, slack, not long and self.chance(0.3), opening)
        if cuff > SHOULDER + 0.4 and self.chance(0.75):
            width, flare, cuffed = ease * rng.uniform(0.5, 1.3), rng.uniform(-0.15, 0.04), self.chance(0.5)
            for side in self.sides:
                span = (SHOULDER + 0.15, cuff)
                self.tube(side & self.anatomy.is_arm, self.reach, span, width, flare, 0.005 + 2.5 * ease, cuffed)
        self.collar_and_hood()

    def collar_and_hood(self) -> None:
        rng = self.rng
        around_neck = (self.reach < -0.45) & (np.abs(self.level - NECK) < 0.13) & (self.anatomy.on_head[:, 2] < 0.3)
        if self.chance(0.35):
            self.lump(around_neck, rng.uniform(0.005, 0.025))
        if self.chance(0.1):
            self.lump(
                around_neck & (self.anatomy.on_head[:, 2] < -0.5), rng.uniform(0.03, 0.07), rng.uniform(0.03, 0.15)
            )

    def hair_and_hat(self) -> None:
        rng = self.rng
        across, up, forward = self.anatomy.on_head.T
        scalp = (up > 0.55 * forward - 0.05) & (up > -0.7)
        if self.chance(0.92):
            thickness = float(np.exp(rng.uniform(np.log(0.003), np.log(0.05))))
            self.cover(scalp, 0.7 * thickness)
            if self.chance(0.5):
                self.lump(scalp | (up > rng.uniform(-1.1, 0)) & (forward < rng.uniform(-0.2, 0.4)), thickness)
            if self.chance(0.22):
                behind = (np.abs(across) < 1.3) & self.trunk & ((forward < 0.2) | (up > -0.8))
                span = (NECK + 0.75, rng.uniform(CHEST - 0.4, NECK + 0.1))
                self.tube(behind, self.level, span, 0.008 + thickness / 2, 0.0, 0.06, opening=int(rng.integers(4, 11)))
            elif self.chance(0.25):
                knot = lengths(self.anatomy.on_head - [0, rng.uniform(-0.2, 0.8), -0.85]) < 0.55
                self.lump(knot, rng.uniform(0, 0.07, knot.sum()), rng.uniform(0, 0.3) * self.chance(0.6))
        if self.chance(0.14):
            band = rng.uniform(0.2, 0.5) + 0.15 * forward
            self.lump(up > band, rng.uniform(0.01, 0.03) + rng.uniform(0, 0.04) * up[up > band].clip(0))
            if self.chance(0.7):
                self.lump(
                    (np.abs(up - band) < 0.1) & (forward > (-2 if self.chance(0.6) else 0.2)), rng.uniform(0.04, 0.1)
                )

    def shoes(self) -> None:
        rng = self.rng
        if self.chance(0.15):
            return
        ease, sole, shaft = rng.uniform(0.002, 0.014), rng.uniform(-0.012, 0.028), rng.uniform(0.55, 1.05)
        for side in self.sides:
            foot = side & (self.level < min(shaft, 0.75))
            self.lump(foot, (ease + sole * (self.level[foot] < 0.1)).clip(0))
        top = rng.uniform(ANKLE, KNEE - 0.15) if self.chance(0.15) else shaft
        self.cover(self.level < top, 0.7 * ease)

    def extras(self) -> None:
        rng = self.rng
        if self.chance(0.3):
            # Fingers that a scanner has fused, or mittens.
            ease = rng.uniform(-0.002, 0.006)
            for side in self.sides:
                self.lump(side & (self.reach > WRIST + 0.1), ease)
        # Bags, pockets and bunched cloth.
        for _ in range(rng.poisson(0.5)):
            centre = rng.choice(np.flatnonzero(self.trunk & (self.level > KNEE) & (self.level < NECK - 0.3)))
            size = rng.uniform(0.05, 0.16)
            self.lump(
                self.trunk & (lengths(self.anatomy.rest - self.anatomy.rest[centre]) < size),
                size * rng.uniform(0.1, 0.5),
            )

    def cover(self, region: Region, ease: float) -> None:
        rng, rest = self.rng, self.anatomy.rest[region].astype(np.float32)
        waves = rng.normal(size=(3, 10)) * np.repeat([7, 35], 5)
        wrinkles = np.sin(rest @ waves.astype(np.float32) + rng.uniform(0, 7, 10).astype(np.float32)).mean(axis=1)
        self.ease[region] = np.maximum(self.ease[region], ease * (1 + rng.uniform(0.3, 2.2) * wrinkles).clip(0.1))
        self.tension[region] = rng.uniform(0.3, 1)

    def lump(self, region: Region, ease: float | Float[np.ndarray, "members"], drop: float = 0.0) -> None:
        members = np.flatnonzero(region)
        if len(members) >= 8:
            some = self.rng.permutation(len(members))[:220]
            self.pieces.append(Lump(members[some], np.broadcast_to(ease, len(members))[some], drop))

    def tube(
        self,
        region: Region,
        coordinate: Float[np.ndarray, "vertices"],
        span: tuple[float, float],
        ease: float,
        flare: float,
        max_slack: float,
        cuffed: bool = False,
        opening: int = 0,
    ) -> None:
        rng, members = self.rng, np.flatnonzero(region)
        count = 3 + int(6 * abs(span[1] - span[0]))
        # One ring of the mesh may be all that lies near a level, so take the nearest vertices, however near.
        misses = np.abs(coordinate[members] - np.linspace(*span, count)[:, None])
        rings = np.empty((count, _RING_MEMBERS), np.int64)
        for ring, miss in zip(rings, misses, strict=True):
            band = members[miss <= max(0.06, np.partition(miss, 20)[20])]
            ring[:] = band[np.linspace(0, len(band) - 1, _RING_MEMBERS).astype(int)]
        profile = ease * np.exp(np.interp(np.linspace(0, 3, count), range(4), rng.normal(0, 0.3, 4)))
        profile[:2] *= [0.3, 0.8]
        around, along = np.meshgrid(np.arange(TUBE_SIDES) * 2 * np.pi / TUBE_SIDES, np.arange(count))
        folds = np.zeros((count, TUBE_SIDES))
        for _ in range(5):
            # Long folds run down the cloth; creases run across it.
            waves, drift = (rng.integers(3, 12), rng.normal(0, 0.25)) if self.chance(0.6) else (1, rng.normal(0, 2))
            folds += rng.uniform(0, 0.22) * np.sin(waves * around + drift * along + rng.uniform(0, 7))
        if cuffed:
            folds[-1] = -0.75
        depth = self.anatomy.rest[rings[0], 2]
        facing = rings[0, [depth.argmin(), depth.argmax()]]
        self.pieces.append(
            Tube(rings, facing, profile, flare, rng.uniform(0, 0.7), max_slack, folds, opening, rng.uniform(0, 2) ** 2)
        )

"""The dictionaries of arrays that datasets keep in pickles and NPZ files, checked as they are used."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float

from etch_core.datasets.tree import Tree
from etch_core.errors import InputError
from etch_core.scans.npy import Npz, read_array
from etch_core.scans.reading import MALFORMED
from etch_core.unpickling import load_pickle


@dataclass(frozen=True)
class ArrayFile:
    name: str
    values: Mapping[str, object]

    @classmethod
    def read(cls, tree: Tree, path: str) -> Self:
        """An NPY file's array is under the key `array`."""
        name, data = tree.locate(path), tree.read(path)
        if path.lower().endswith(".pkl"):
            if not isinstance(values := load_pickle(data, name), dict):
                raise InputError(f"{name} holds a {type(values).__name__}, not a dictionary. Download it again.")
            return cls(name, values)
        try:
            if path.endswith(".npy"):
                return cls(name, {"array": read_array(io.BytesIO(data), len(data))})
            archive = Npz(io.BytesIO(data))
            return cls(name, {key: archive.read(key) for key in archive.members})
        except MALFORMED as error:
            raise InputError(f"{name} is damaged or cut off ({error}). Download or save it again.") from error

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def numbers(self, key: str, size: int | None = None) -> Float[np.ndarray, "size"]:
        """Flat, whatever axes of length one the writer added."""
        if key not in self:
            raise InputError(f"{self.name} lacks {key!r}. It has {', '.join(map(str, self.values))[:200]}.")
        try:
            numbers = np.asarray(self.values[key], np.float64).ravel()
        except (ValueError, TypeError):
            raise InputError(f"{self.name}: {key!r} is not an array of numbers. Save it as one.") from None
        if size is not None and len(numbers) != size:
            raise InputError(f"{self.name}: {key!r} has {len(numbers)} values, not {size}. Is it for another model?")
        if not np.isfinite(numbers).all():
            raise InputError(f"{self.name}: {key!r} has values that are not finite. Download or save it again.")
        return numbers

    def triples(self, key: str, count: int | None = None) -> Float[np.ndarray, "count 3"]:
        count = len(self.numbers(key)) // 3 if count is None else count
        return self.numbers(key, 3 * count).reshape(count, 3)

    def text(self, key: str) -> str:
        """Empty where the key is absent."""
        value = np.asarray(self.values.get(key, ""), object).ravel()[:1].tolist()
        return "".join(part.decode("latin1") if isinstance(part, bytes) else str(part) for part in value)

"""Names of datasets and models, and references to their versions."""

import re
from dataclasses import dataclass
from importlib.resources import files
from typing import Literal

from etch_core.errors import InputError

SHIPPED = "shipped"
"""The name of the weights that come with the package."""
SHIPPED_FILE = files("etch_core") / "assets" / "fast.safetensors"


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
        raise InputError(
            f"{name!r} cannot be a name. Use up to 100 letters, digits, dots, dashes and underscores, "
            "starting with a letter or digit."
        )
    return name


def check_model_name(name: str) -> None:
    if check_name(name) == SHIPPED:
        raise InputError(f"{SHIPPED!r} means the weights in the package. Give the model another name.")


def split_weight(text: str) -> tuple[str, float]:
    """From `reference` or `reference:weight`."""
    reference, separator, weight = text.partition(":")
    if separator and not (re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,9}", weight) and float(weight) > 0):
        raise InputError(f"{text!r} has no usable weight. Write a positive number, such as {reference}:0.5.")
    return reference, float(weight or 1)


@dataclass(frozen=True)
class Reference:
    name: str
    version: int | Literal["latest"] | None

    @classmethod
    def parse(cls, text: str) -> "Reference":
        name, separator, version = text.partition("@")
        check_name(name)
        if not separator:
            return cls(name, None)
        if version.lower() == "latest":
            return cls(name, "latest")
        if not re.fullmatch(r"[0-9]{1,9}", version):
            raise InputError(f"{text!r} is not a reference. Write {name}, {name}@3 or {name}@latest.")
        return cls(name, int(version))

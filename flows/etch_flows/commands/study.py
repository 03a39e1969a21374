"""`etch study`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from etch_core.datasets.selection import EVERY_FRAME
from etch_core.errors import InputError
from etch_flows.commands.stages import Frames, Place, begin_helpers
from etch_flows.resources import LOCAL


def study(
    name: Annotated[str, Parameter(name="STUDY")],
    /,
    *datasets: Annotated[str, Parameter(name="DATASET")],
    seeds: Annotated[int | None, Parameter(validator=validators.Number(gte=1, lte=100))] = None,
    selection: Frames = EVERY_FRAME,
    place: Place = LOCAL,
) -> None:
    """
    Parameters
    ----------
    name
        main, ablations, one-percent, scaling or small; or a TOML file of your own.
    datasets
        A reference. Each variant is trained and scored on each dataset.
    seeds
        Train every variant with this many seeds, and not with the study's own number.
    """
    begin_helpers(place)
    from etch_core.studies.definition import SHIPPED_STUDIES, Study
    from etch_flows.settings_file import explained, read_toml
    from etch_flows.study import study

    if not (file := SHIPPED_STUDIES.get(name.lower(), Path(name))).is_file():
        raise InputError(f"{name} is no file, and none of the shipped studies: {', '.join(SHIPPED_STUDIES)}.")
    with explained(file, ""):
        definition = Study.model_validate(read_toml(file))
    result = study(definition, list(datasets), seeds, selection, place)
    print(result.markdown, f"Table: {result.markdown_url}", f"Each trial: {result.csv_url}", sep="\n")

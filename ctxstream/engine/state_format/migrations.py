"""The versions of a model's components, and the migrations between them.

A component is a top-level member of a model. A new component, scalar or array needs no migration:
it starts as zero. To rename, retype, shrink or remove one, or to change its meaning, append a
function to its component's list in `_MIGRATIONS`, which raises the component's version.
"""

from collections.abc import Callable, Iterable, Mapping

from ctxstream.engine.state_format.container import FORMAT_VERSION
from ctxstream.engine.state_format.named_arrays import NamedArrays

_FORMAT_1_CUSUMS = (
    "conformal.cusum",
    "rank.location",
    "rank.scale",
    "class_prior.cusum",
    "multivariate_shift.cusum",
)


class NewerStateError(Exception):
    """The state was stored by a later release."""


def _split_cusums(arrays: NamedArrays) -> None:
    """Version 1 of the detector has one set of CUSUM arrays, with an axis for the test."""
    for path in [path for path in arrays if path.startswith("detector.cusums.")]:
        values, name = arrays.pop(path), path.rpartition(".")[2]
        axis = 1 if name == "saved_correlations" else 0
        for index, cusum in enumerate(_FORMAT_1_CUSUMS):
            arrays[f"detector.tests.{cusum}.{name}"] = values.take(index, axis)


def _drop_hoeffding_tree(arrays: NamedArrays) -> None:
    """Version 1 of the ensemble has a Hoeffding tree. Boosted trees are fitted to the window."""
    for path in [path for path in arrays if path.startswith("ensemble.experts.tree.")]:
        del arrays[path]


# By component, the functions that migrate it from version 1 to 2, from 2 to 3, and so on.
_MIGRATIONS: dict[str, list[Callable[[NamedArrays], None]]] = {
    "detector": [_split_cusums],
    "ensemble": [_drop_hoeffding_tree],
}


def check_format_version(version: int) -> None:
    """Raise `NewerStateError` if this release cannot read the format `version`."""
    if version > FORMAT_VERSION:
        raise NewerStateError(f"it has format {version}; this one reads up to {FORMAT_VERSION}")


def get_component_versions(components: Iterable[str]) -> dict[str, int]:
    """Return the current version of each component."""
    return {name: 1 + len(_MIGRATIONS.get(name, ())) for name in components}


def migrate_arrays(arrays: NamedArrays, versions: Mapping[str, int]) -> None:
    """Bring `arrays`, whose components have these `versions`, to the current versions."""
    for name, current in get_component_versions(versions).items():
        if versions[name] > current:
            raise NewerStateError(
                f"its {name} has version {versions[name]}; this one reads up to {current}"
            )
        for migrate in _MIGRATIONS.get(name, [])[versions[name] - 1 :]:
            migrate(arrays)

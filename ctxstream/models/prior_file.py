"""The prior's file, and the registry that holds each prior once, under its digest.

The setting `prior_model` is a path or a reference, `sha256:` and the digest of the file. Stored
settings hold the reference and are stored with the file's bytes, so replacing or deleting the file
cannot change a replay.
"""

import hashlib
from compression import zstd
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from ctxstream.errors import CtxstreamError, UsageError
from ctxstream.experts.boosting.forest import MAX_LEAVES
from ctxstream.models.prior.pooled_model import MAX_TREES, PooledModel, allocate_pooled_model
from ctxstream.preprocessing.limits import MAX_CLASSES, MAX_COLUMNS
from ctxstream.settings.model import ModelSettings
from ctxstream.types import Label

MAX_FILE_BYTES = 900_000  # fits one Kafka record at the broker's default limit
_MAX_DECOMPRESSED_BYTES = 16_000_000
_MAGIC = b"ctxstream prior 1\n"  # a new layout gets a new number; this one must stay readable
_REFERENCE_PREFIX = "sha256:"


class PriorDescription(msgspec.Struct):
    """What the prior predicts from what."""

    task: Literal["classification", "regression"]
    fields: list[tuple[str, bool]]  # each a name, and whether it is categorical
    labels: list[Label]  # by output; empty in regression
    tree_count: int
    leaf_count: int


class _PriorFile(msgspec.Struct):
    description: PriorDescription
    arrays: dict[str, bytes]  # by path in `PooledModel`


class Prior(NamedTuple):
    """A loaded prior."""

    reference: str
    data: bytes
    description: PriorDescription
    model: PooledModel


_priors: dict[str, Prior] = {}


def allocate_model(description: PriorDescription) -> PooledModel:
    """Return an empty model of the size that `description` gives."""
    field_count, output_count = len(description.fields), max(len(description.labels), 1)
    tree_count, leaf_count = description.tree_count, description.leaf_count
    if not (
        field_count <= MAX_COLUMNS
        and output_count <= MAX_CLASSES
        and 0 < tree_count <= MAX_TREES
        and 1 < leaf_count <= MAX_LEAVES
        and tree_count * leaf_count * output_count <= _MAX_DECOMPRESSED_BYTES
        and bool(description.labels) == (description.task == "classification")
    ):
        raise ValueError("a size is out of range")
    return allocate_pooled_model(field_count, output_count, tree_count, leaf_count)


def encode_prior(description: PriorDescription, model: PooledModel) -> bytes:
    """Return the contents of a prior's file. Raises `UsageError` past `MAX_FILE_BYTES`."""
    arrays = {path: values.tobytes() for path, values in model.iter_values()}
    content = msgspec.msgpack.encode(_PriorFile(description, arrays))
    options = {zstd.CompressionParameter.checksum_flag: 1}
    data = _MAGIC + zstd.compress(content, options=options)  # type: ignore[arg-type]
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(
            f"the prior would take {len(data):,} bytes; the limit is {MAX_FILE_BYTES:,}. "
            "Use fewer features"
        )
    return data


def register_prior(data: bytes) -> str:
    """Load the contents of a prior's file, and return its reference.

    Raises:
        UsageError: If `data` is not a valid prior.
    """
    reference = _REFERENCE_PREFIX + hashlib.sha256(data).hexdigest()
    if reference in _priors:
        return reference
    if not data.startswith(_MAGIC) or len(data) > MAX_FILE_BYTES:
        raise UsageError(
            "it is not a file from `backtest --save-prior`, or is from a later release"
        )
    try:
        decompressor = zstd.ZstdDecompressor()
        content = decompressor.decompress(data[len(_MAGIC) :], _MAX_DECOMPRESSED_BYTES)
        if not decompressor.eof:
            raise ValueError("it is truncated")
        file = msgspec.msgpack.decode(content, type=_PriorFile)
        model = allocate_model(file.description)
        for path, values in model.iter_values():
            values[...] = np.frombuffer(file.arrays[path], values.dtype).reshape(values.shape)
        _validate_model(model)
    except (zstd.ZstdError, ValueError, KeyError) as error:
        raise UsageError(f"it is corrupt: {error}") from None
    _priors[reference] = Prior(reference, bytes(data), file.description, model)
    return reference


def pin_prior[Settings: ModelSettings](settings: Settings) -> Settings:
    """Return `settings` with a path in `prior_model` replaced by the reference of that file.

    Raises:
        UsageError: If the file cannot be read, is invalid, or is for another task.
    """
    if (path := settings.prior_model) is None:
        return settings
    reference = path
    if not path.startswith(_REFERENCE_PREFIX):
        try:
            with Path(path).open("rb") as file:
                reference = register_prior(file.read(MAX_FILE_BYTES + 1))
        except (OSError, UsageError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise UsageError(f"cannot read prior_model {path}: {reason}") from None
    if (task := get_prior(reference).description.task) != settings.task:
        raise UsageError(f"prior_model {path} is for task={task}, not task={settings.task}")
    return settings.model_copy(update={"prior_model": reference})


def get_prior(reference: str) -> Prior:
    """Return a registered prior, or raise `CtxstreamError`."""
    if reference not in _priors:
        raise CtxstreamError(f"prior_model {reference} is not loaded; give the path of its file")
    return _priors[reference]


def get_prior_data(reference: str) -> bytes:
    """Return the file contents of a registered prior."""
    return get_prior(reference).data


def _validate_model(model: PooledModel) -> None:
    """Check every index, since compiled code does not."""
    forest = model.forest
    tree_count, split_count = forest.split_fields.shape
    next_splits, splits = forest.next_splits, np.arange(split_count)[:, None]
    if not (
        forest.grown_tree_count == tree_count
        and (forest.split_fields < len(model.centres)).all()
        and ((next_splits == 0) | ((next_splits > splits) & (next_splits < split_count))).all()
    ):
        raise ValueError("an index is out of range")
    numbers = (forest.leaf_values, forest.intercepts, model.target_centre, model.target_scale)
    if not all(np.isfinite(values).all() for values in numbers):
        raise ValueError("a value is not finite")

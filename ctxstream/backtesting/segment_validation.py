"""Rejects `segment_fields` that incident detection would ignore."""

from itertools import islice

from ctxstream.readers.batches import SAMPLE_ROWS, ReadReport, Rows
from ctxstream.settings import Settings


def validate_segment_fields(settings: Settings, first_rows: Rows, report: ReadReport) -> None:
    """Raise `UsageError` for a segment field that is neither the key nor a categorical feature."""
    names = [name for name in settings.segment_fields if name not in (settings.key_field, "key")]
    if not names:
        return
    sample = [instance.features for instance in islice(first_rows.iter_instances(), SAMPLE_ROWS)]
    for name in names:
        if name not in report.features:
            raise report.build_error(f"the segment field {name!r} is neither the key nor a feature")
        types = {type(features.get(name)) for features in sample if isinstance(features, dict)}
        if (types := types - {type(None)}) and types <= {int, float}:
            raise report.build_error(
                f"the segment field {name!r} holds numbers; name it with --category too"
            )

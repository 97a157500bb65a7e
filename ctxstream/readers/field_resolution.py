"""Resolution of the field names in the settings against a file's columns."""

import unicodedata
from collections.abc import Collection
from typing import Any

from ctxstream.readers.batches import ReadReport
from ctxstream.serialization.field_mapping import EVERY_FIELD
from ctxstream.serialization.field_values import FEATURES
from ctxstream.settings import Settings

_MAX_LISTED_COLUMNS = 60
_FIELD_SETTINGS = ("label", "id", "key", "time", "prediction", "context")
_FIELD_LIST_SETTINGS = ("feature", "ignore", "number", "category")


def resolve_fields(settings: Settings, paths: Collection[str], report: ReadReport) -> Settings:
    """Return `settings` with each field name spelled as in `paths`, ignoring letter case.

    Raises `UsageError` for a name that matches no path, unless the field is optional.
    """
    known = set(paths)
    for path in paths:
        known.add(path.removeprefix(f"{FEATURES}."))
        known.update(path[:end] for end, char in enumerate(path) if char == ".")
    optional = {("id", "id"), (EVERY_FIELD, "feature")}
    if settings.task == "unsupervised":
        optional.add(("label", "label"))

    def find_path(name: str, flag: str) -> str:
        if name in known:
            return name
        matches = [path for path in known if _normalize_name(path) == _normalize_name(name)]
        if len(matches) == 1:
            return matches[0]
        if (name, flag) in optional:
            return name
        listed = ", ".join(list(paths)[:_MAX_LISTED_COLUMNS])
        listed += ", ..." if len(paths) > _MAX_LISTED_COLUMNS else ""
        hint = "\nIf the data has no labels, give --task unsupervised" if flag == "label" else ""
        raise report.build_error(
            f"there is no column {name!r} for --{flag}. The columns are: {listed}{hint}"
        )

    resolved: dict[str, Any] = {}
    for flag in _FIELD_SETTINGS:
        if (name := getattr(settings, f"{flag}_field")) is not None:
            resolved[f"{flag}_field"] = find_path(name, flag)
    for flag in _FIELD_LIST_SETTINGS:
        names = getattr(settings, f"{flag}_fields")
        resolved[f"{flag}_fields"] = [find_path(name, flag) for name in names]
    return settings.model_copy(update=resolved)


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).casefold()

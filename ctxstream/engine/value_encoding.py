"""Field values as float64: a number stands for itself, and a category for its hash."""

import math
import re
import zlib
from collections.abc import Collection

from msgspec.structs import astuple

from ctxstream.engine import limits
from ctxstream.models.feature_encoder import MIN_CATEGORY_HASH
from ctxstream.types import AnyFeatures, Category, FixedFeatures, Value

# Leading zeros, a plus sign or more than 15 digits mark a code, such as a phone number.
_match_number = re.compile(
    r"\s*-?(?:(?P<integer>0|[1-9][0-9]{0,14})"
    r"|(?:(?:0|[1-9][0-9]*)\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[1-9][eE][-+][0-9]+)\s*",
    re.ASCII,
).fullmatch


def parse_number(text: str) -> float | None:
    """Return the number that `text` spells in decimal or scientific notation, or None."""
    return float(text) if len(text) <= limits.MAX_TEXT and _match_number(text) else None


def hash_category(text: str) -> float:
    """Return a 52-bit hash of `text` that is the same in every process and release."""
    data = text[: limits.MAX_TEXT].encode(errors="replace")
    return MIN_CATEGORY_HASH + (zlib.crc32(data) | (zlib.crc32(data[::-1]) & 0xFFFFF) << 32)


def get_values(features: AnyFeatures) -> Collection[Value]:
    """Return the values of `features`, without their names."""
    if isinstance(features, dict):
        return features.values()
    return astuple(features) if isinstance(features, FixedFeatures) else features


def list_categories(features: AnyFeatures) -> tuple[str, ...]:
    """Return the part of each string among `features` that its hash depends on."""
    values = get_values(features)
    return tuple(limits.truncate_text(value) for value in values if isinstance(value, str))


class CategoryHashes(dict[object, float]):
    """A cache of category hashes by text. `texts` is its inverse.

    A lookup adds the text, or raises `KeyError` if the value is anything but a plain category.
    """

    def __init__(self) -> None:
        self.texts: dict[float, str] = {}

    def __missing__(self, text: object) -> float:
        if isinstance(text, Category):  # never cached: it equals the str that is a number
            return self.add(text)
        if not isinstance(text, str) or parse_number(text) is not None:
            raise KeyError(text)
        category_hash = self.add(text)
        if len(text) <= limits.MAX_TEXT:
            self[text] = category_hash
        return category_hash

    def add(self, text: str) -> float:
        """Return the hash of `text`, and record the text under it."""
        category_hash = hash_category(text)
        self.texts[category_hash] = limits.truncate_text(text)
        return category_hash

    def encode_value(self, value: Value) -> tuple[float | None, float | None]:
        """Return `value` as a number and as a category hash; None for what it is not.

        "12.50" is a number. "12" may be a quantity or a code, so it is both. A missing value is
        the number NaN. Raises `OverflowError` for an integer beyond the range of a float.
        """
        if not isinstance(value, str):
            return math.nan if value is None else float(value), None
        if (category_hash := self.get(value)) is not None:
            return None, category_hash
        may_be_number = len(value) <= limits.MAX_TEXT and not isinstance(value, Category)
        if may_be_number and (match := _match_number(value)):
            return float(value), self.add(value) if match["integer"] else None
        return None, self[value]

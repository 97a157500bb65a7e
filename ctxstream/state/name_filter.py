"""A Bloom filter with one hash function, which spares a new key its query (Bloom, 1970)."""

from collections.abc import Iterable

_MIN_BITS = 1 << 16
_MIN_BITS_PER_NAME = 16
_GROWTH_FACTOR = 4


class NameFilter:
    """A superset of the added names, with up to 6% false positives until it is full.

    Args:
        name_count: The current number of names. The filter is full at about four times as many.
    """

    def __init__(self, name_count: int) -> None:
        self._bit_count = max(_GROWTH_FACTOR * _MIN_BITS_PER_NAME * name_count, _MIN_BITS)
        self._bits = bytearray(self._bit_count // 8)
        self._set_count = 0

    @property
    def is_full(self) -> bool:
        """Whether a new filter should replace this one."""
        return self._set_count * _MIN_BITS_PER_NAME > self._bit_count

    def add_names(self, names: Iterable[bytes]) -> None:
        """Add `names`."""
        bits, bit_count = self._bits, self._bit_count
        for name in names:
            index = hash(name) % bit_count
            if not bits[index >> 3] >> (index & 7) & 1:
                bits[index >> 3] |= 1 << (index & 7)
                self._set_count += 1

    def may_contain(self, name: bytes) -> bool:
        """Return False only if `name` was never added."""
        index = hash(name) % self._bit_count
        return self._bits[index >> 3] >> (index & 7) & 1 == 1

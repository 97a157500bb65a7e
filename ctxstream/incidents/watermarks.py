"""Event-time progress of the input partitions."""

from msgspec import Struct

WATERMARK_EVENT_COUNT = 64  # consecutive events that must pass a time to move a watermark to it
_SPARSE_EVENT_COUNT = 3  # the same for a stream with fewer events than that between idle markers
FINAL_IDLE_MARKER_COUNT = 3  # of each partition, to close the last windows at the end of the input
NO_TIME = -(2**62)


class PartitionProgress(Struct):
    """One partition's watermark, and what is needed to advance it."""

    watermark: int = NO_TIME
    last_timestamps: list[int] = []
    time_at_idle_marker: int = NO_TIME
    event_count_at_idle_marker: int = 0
    has_partial_delta: bool = False  # only the last part of a split delta has timestamps


class Watermarks(Struct):
    """Per-partition watermarks that tolerate wrong timestamps and idle partitions.

    A watermark is the minimum over several consecutive events, so an outlier cannot advance it.
    """

    partitions: list[PartitionProgress] = []
    last_timestamps: list[int] = []  # of all partitions, in order of arrival
    event_count: int = 0

    @property
    def minimum(self) -> int:
        """The time that every partition has passed."""
        return min(partition.watermark for partition in self.partitions)

    @property
    def maximum(self) -> int:
        return max(partition.watermark for partition in self.partitions)

    def set_partition_count(self, partition_count: int) -> None:
        """Add partitions. They hold all windows open until they have events or are idle."""
        added_count = partition_count - len(self.partitions)
        self.partitions += [PartitionProgress() for _ in range(added_count)]

    def add_timestamps(self, partition: int, timestamps: list[int]) -> None:
        """Record the timestamps of the latest events of `partition`."""
        progress = self.partitions[partition]
        progress.last_timestamps = (progress.last_timestamps + timestamps)[-WATERMARK_EVENT_COUNT:]
        self.last_timestamps = (self.last_timestamps + timestamps)[-WATERMARK_EVENT_COUNT:]
        self.event_count += len(timestamps)
        progress.has_partial_delta = not timestamps
        if len(progress.last_timestamps) == WATERMARK_EVENT_COUNT:
            progress.watermark = max(progress.watermark, min(progress.last_timestamps))

    def mark_idle(self, partition: int) -> None:
        """Advance `partition` to the time that the stream had reached at its previous marker.

        The partition has been read to its end since then, so it has no earlier event in flight.
        """
        progress = self.partitions[partition]
        progress.watermark = max(progress.watermark, progress.time_at_idle_marker)
        is_sparse = self.event_count - progress.event_count_at_idle_marker < WATERMARK_EVENT_COUNT
        required_count = _SPARSE_EVENT_COUNT if is_sparse else WATERMARK_EVENT_COUNT
        if len(self.last_timestamps) >= required_count:
            progress.time_at_idle_marker = max(
                self.maximum, min(self.last_timestamps[-required_count:])
            )
        progress.event_count_at_idle_marker = self.event_count
        progress.has_partial_delta = False

    def rewind(self, time: int) -> None:
        """Lower every watermark to at most `time`."""
        for progress in self.partitions:
            progress.watermark = min(progress.watermark, time)
            progress.time_at_idle_marker = min(progress.time_at_idle_marker, time)

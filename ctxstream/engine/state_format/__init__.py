"""A key's state as bytes: the current format, and the migrations from every released one."""

from ctxstream.engine.state_format.container import (
    FORMAT_VERSION,
    Parts,
    join_snapshot,
    split_snapshot,
)
from ctxstream.engine.state_format.snapshot import dump_state, load_state

__all__ = ["FORMAT_VERSION", "Parts", "dump_state", "join_snapshot", "load_state", "split_snapshot"]

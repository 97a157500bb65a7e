"""A batch of instances of many keys in, results out. The engine owns each key's state."""

from ctxstream.engine.columnar_results import ColumnarBatchResult
from ctxstream.engine.engine import ALGORITHM_VERSION, Engine, compile_kernels
from ctxstream.engine.key_state import KeyState
from ctxstream.engine.numeric_batch import NumericBatch
from ctxstream.engine.processed_rows import ProcessedRows

__all__ = [
    "ALGORITHM_VERSION",
    "ColumnarBatchResult",
    "Engine",
    "KeyState",
    "NumericBatch",
    "ProcessedRows",
    "compile_kernels",
]

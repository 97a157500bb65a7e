"""Bounds client calls that block past their timeout while a coordinator is unavailable."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread

from confluent_kafka import Consumer

CLOSE_TIMEOUT_SECONDS = 5


def run_in_daemon_thread(function: Callable[[], None]) -> Future[None]:
    """Call `function` on a daemon thread, which unlike an executor's cannot delay exit."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            function()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(None)

    Thread(target=run, daemon=True).start()
    return future


def wait_for_future(future: Future[None], timeout_seconds: float) -> bool:
    """Return whether `future` completes within `timeout_seconds`."""
    return bool(wait([future], timeout_seconds).done)


def close_consumer(consumer: Consumer) -> None:
    """Close `consumer`, waiting at most `CLOSE_TIMEOUT_SECONDS`."""
    wait_for_future(run_in_daemon_thread(consumer.close), CLOSE_TIMEOUT_SECONDS)

"""Few keys and many: speed, memory, scrapes and takeover."""

import re
import shutil
import time
from collections.abc import Iterator
from urllib.request import urlopen

from benchmarks.environment import PARTITIONS, PRESETS, BenchmarkEnvironment, Workload
from benchmarks.process_sampler import ProcessSampler, Run
from benchmarks.report import RATE, Measurement
from benchmarks.streams import VOWEL_LIKE, generate_records
from tests.support.consumer_group import Group
from tests.support.polling import wait_until
from tests.support.process import Process

ONE_KEY = Workload(keys=1, warm_up=20_000, measured=300_000)
MANY_KEYS = Workload(keys=10_000, warm_up=1_000_000, measured=3_000_000)
AGEING_SECONDS, AGED_SECONDS = 30, 10
SCRAPES = 20


def measure_key_counts(environment: BenchmarkEnvironment) -> Iterator[Measurement]:
    for preset in PRESETS:
        yield Measurement(
            f"`{preset}`, 1 key", environment.run(ONE_KEY, {"preset": preset}).rate, RATE
        )
        standard = environment.run_standard(preset)
        # A short session, since the time before a dead worker's partitions move is not measured.
        with environment.open_group(
            MANY_KEYS, preset=preset, kafka__session_timeout_ms=6000
        ) as group:
            worker = group.start("run")
            sampler, step = (
                ProcessSampler(group, worker),
                environment.scale_count(MANY_KEYS.warm_up),
            )
            sampler.sample_until(step)
            yield from _compare_with_standard(standard, preset, sampler.sample_until(2 * step))
            if preset == "adaptive":  # whose keys keep growing
                sampler.sample_until(3 * step, AGEING_SECONDS)
                yield from _compare_with_standard(
                    standard, preset, sampler.sample_until(4 * step, AGED_SECONDS)
                )
            yield from _measure_takeovers(preset, group, worker)


def measure_million_keys(environment: BenchmarkEnvironment) -> Iterator[Measurement]:
    """Each key comes once, and then a quarter of them come back from disk.

    The second part is produced after the first is committed, since a time slice would mix them.
    """
    key_count = environment.scale_count(1_000_000)
    record_count = key_count + key_count // 4
    with environment.open_group() as group:
        group.produce(generate_records(VOWEL_LIKE, key_count, 0, key_count))
        worker = group.start("run")
        sampler = ProcessSampler(group, worker)
        sampler.sample_until(1)
        arriving = sampler.sample_until(key_count)
        group.produce(generate_records(VOWEL_LIKE, key_count, key_count, record_count))
        slowest = max(_measure_scrape_ms(worker.metrics_port) for _ in range(SCRAPES))
        returning = sampler.sample_until(record_count)
    if arriving.events:  # the first commit of a quick run may hold every key
        yield Measurement("new keys", arriving.rate, RATE)
    yield Measurement("returning keys", returning.rate, RATE)
    yield Measurement("peak memory", returning.peak_mb, "MB")
    yield Measurement(f"slowest of {SCRAPES} scrapes under load", slowest, "ms")


def _compare_with_standard(standard: Run, preset: str, run: Run) -> Iterator[Measurement]:
    name = f"`{preset}`, 10,000 keys from trial {run.samples[0].events // MANY_KEYS.keys}"
    yield Measurement(name, run.rate, RATE)
    yield Measurement(f"{name}, against 250 keys", run.rate / standard.rate, "x")
    yield Measurement(f"{name}, peak memory", run.peak_mb, "MB")


def _measure_takeovers(preset: str, group: Group, worker: Process) -> Iterator[Measurement]:
    # The crashes come first, while there is still input that no snapshot includes.
    directory = group.directory / "state"
    for ending, end in {"kill -9": Process.kill, "SIGTERM": Process.stop}.items():
        for disk in ("warm", "empty"):
            end(worker)
            if disk == "empty":
                shutil.rmtree(directory)
            worker = group.start("run")
            name = f"`{preset}`, takeover after {ending}, {disk} disk"
            yield Measurement(name, _measure_seconds_to_ready(worker), "s")


def _measure_seconds_to_ready(worker: Process) -> float:
    """Return the seconds from assignment until the last partition is ready."""

    def find_ready_times() -> list[str]:
        found = re.findall(r"partition ready.*seconds=([\d.]+)", worker.log)
        return found if len(found) >= PARTITIONS else []

    return max(map(float, wait_until(find_ready_times, "the takeover", seconds=600)))


def _measure_scrape_ms(port: int) -> float:
    started = time.monotonic()
    with urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        response.read()
    return (time.monotonic() - started) * 1000

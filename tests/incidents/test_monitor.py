import dataclasses

import numpy as np
import pytest

from ctxstream.dictionary_encoding import DictionaryArray
from ctxstream.engine import Engine
from ctxstream.incidents import IncidentMonitor
from ctxstream.settings.model import ModelSettings
from ctxstream.types import Instance, Segment
from tests.support.fleet import (
    HOUR,
    MINUTE,
    OPTIONS,
    START,
    detect_incidents,
    generate_fleet,
    list_opened,
    select_period,
)


def generate_faulty_fleet():
    table = generate_fleet(12_000, HOUR, key_count=20)
    is_faulty = select_period(table, 40 * MINUTE, 50 * MINUTE) & (table.region == "east")
    table.loc[is_faulty, "amount"] = np.nan
    return table


def test_both_engine_paths_give_the_same_incident():
    table = generate_faulty_fleet()
    monitor, engine = IncidentMonitor(OPTIONS), Engine(ModelSettings())
    result = engine.process_table(
        DictionaryArray.of(table.key),
        {"amount": table.amount.to_numpy(), "region": DictionaryArray.of(table.region)},
        table.label.tolist(),
        timestamps=table.time.to_numpy(float),
    )
    columnar = monitor.add(result.rows, result.events) + monitor.finish()

    monitor, engine, by_instance = IncidentMonitor(OPTIONS), Engine(ModelSettings()), []
    instances = [
        Instance({"region": r.region, "amount": r.amount}, r.label, key=r.key, timestamp=r.time)
        for r in table.itertuples()
    ]
    for start in range(0, len(instances), 700):
        result = engine.process(instances[start : start + 700])
        by_instance += monitor.add(result.rows, result.events)

    assert by_instance + monitor.finish() == columnar
    [incident] = list_opened(columnar)
    assert incident.segment == Segment("region", "east")
    assert incident.summary == "amount is missing in 100% of events with region=east (normally 0%)"
    assert incident.onset_timestamp == START + 40 * MINUTE


def test_rows_without_a_timestamp_are_ignored():
    table = generate_fleet(10_000, HOUR).assign(time=np.nan)
    assert detect_incidents(table) == []


@pytest.mark.parametrize("field", ["amount", "label"])
def test_numbers_written_as_text_are_monitored_as_numbers(field):
    table = generate_fleet(4_000, 30 * MINUTE, key_count=5)
    table["label"] = table.latency
    table.loc[select_period(table, 25 * MINUTE), field] *= 100
    instances = [
        Instance({"amount": f"{r.amount:.0f}"}, f"{r.label:.1f}", key=r.key, timestamp=r.time)
        for r in table.itertuples()
    ]
    result = Engine(ModelSettings(task="regression")).process(instances)
    monitor = IncidentMonitor(dataclasses.replace(OPTIONS, task="regression"))
    [incident] = list_opened(monitor.add(result.rows, result.events) + monitor.finish())
    assert (field, "out_of_range") in [(signal.field, signal.kind) for signal in incident.signals]

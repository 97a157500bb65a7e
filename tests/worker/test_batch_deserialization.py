"""The specialized decoder and numeric batches against the general path, through the engine."""

import json
import random

import pytest
from confluent_kafka import Message
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from ctxstream.engine import Engine
from ctxstream.serialization import Decoder, encode
from ctxstream.serialization.sample_validation import SAMPLE_SIZE
from ctxstream.settings import Settings
from ctxstream.types import FixedFeatures
from ctxstream.worker.batch_deserialization import BatchDeserializer

NAMES = ["f0", "f1", "f10", "f2", "amount", "größe", "", "a.b", "label", 'quoted"', "n" * 300]
VALUES = [None, True, 3, "red", "12", "1.50", "", float("nan"), 10**400, [1], {"a": 1}]
MEMBERS = {
    "label": [None, " a ", "", 1, 1.0, 0.5, True, [1]],
    "id": [1, 2, "x", 1.5],
    "features": [None, {}, [1.0, 2.0], "text"],
    "time": [1_700_000_000_000, "2024-01-01T00:00:00Z", "never"],
    "score": ["a", 1, {}],
    "ctxstream_time": [None, 5, 2**60],
    "ctxstream_prediction": ["a"],
    "ctxstream_categories": [["f0", "f1"], [], None],
    "other": ["x" * 600, "x" * 3000, json.loads("[" * 300 + "]" * 300)],
}
MAPPINGS = [{}, {"time_field": "time", "prediction_field": "score"}, {"task": "unsupervised"}]


def generate_value(rng, names, irregular_share):
    features = {name: "blue" if name == "f1" else round(rng.gauss(), 2) for name in names}
    event = {"features": features, "label": rng.choice("ab")}
    if rng.random() >= irregular_share:
        return json.dumps(event, ensure_ascii=rng.random() < 0.5).encode()
    member = rng.choice(list(MEMBERS))
    change = rng.choice(["value", "name", "order", "member", "member", "join", "syntax"])
    if change == "value":
        features[rng.choice(names)] = rng.choice(VALUES)
    elif change == "name" and features.pop(name := rng.choice(NAMES), None) is None:
        features[name] = 1.0
    elif change == "order":
        event["features"] = dict(reversed(features.items()))
    elif change == "member":
        event[member] = rng.choice(MEMBERS[member])
    elif change == "join":
        event["id"] = rng.randrange(2)
        del event[rng.choice(["features", "label"])]
    value = json.dumps(event).encode()
    if change == "syntax":
        repeated_name = value.replace(b"}", b", %b: 7}" % json.dumps(names[0]).encode(), 1)
        return rng.choice([None, b"", value[:-1], value.replace(b"a", b"\xff"), repeated_name])
    return value


def build_messages(values, first_offset=0, keys=(b"k",)):
    return [
        Message(
            "input", 0, offset, keys[offset % len(keys)], value, timestamp=(1, 1_000_000 + offset)
        )
        for offset, value in enumerate(values, first_offset)
    ]


def create_warm_decoder(options):
    decoder = Decoder(options)
    for _ in range(SAMPLE_SIZE):
        decoder.decode(b"k", b'{"features": [1], "label": 1}')
    return decoder


def process_batches(options, decoder, batches):
    engine, outputs, numeric_count = Engine(options, 3), [], 0
    for messages in batches:
        batch = BatchDeserializer(decoder, messages, set(), engine, 1e12)
        columns = batch.read_numeric_batch()
        result = columns and engine.process_numeric(columns)
        numeric_count += bool(result)
        result = result or engine.process(batch)
        outputs += [
            encode(replace(result, keys=sorted(result.keys), rejected=[], rows=None)),
            [engine.stream_time, *engine.unconfirmed_timestamps, engine.pending_count],
            {key: (state.offset, state.last_event_time) for key, state in engine.keys.items()},
            [(letter.offset, letter.cause, letter.detail) for letter in batch.dead_letters],
            [(instance.offset, error.cause, str(error)) for instance, error in result.rejected],
        ]
        if rows := result.rows:
            fields = rows.get_encoded_fields(rows.timestamps.argsort(kind="stable"))
            outputs.append({field: values.tobytes() for field, values in fields.items()})
            outputs += [rows.timestamps.tobytes(), rows.monitored_predictions, rows.keys]
            outputs.append(repr(rows.labels))
    return outputs, numeric_count


def assert_paths_agree(options, batches):
    """Return the number of batches that were processed as columns."""
    general = create_warm_decoder(options)
    general.find_common_names = lambda _: ()
    outputs, numeric_count = process_batches(options, create_warm_decoder(options), batches)
    assert (outputs, 0) == process_batches(options, general, batches)
    return numeric_count


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(NAMES), min_size=1, max_size=5, unique=True),
    st.sampled_from(MAPPINGS),
    st.sampled_from([0.02, 0.1, 0.3]),
    st.integers(),
)
def test_the_specialized_decoder_changes_no_output(names, mapping, irregular_share, seed):
    rng, options = random.Random(seed), Settings(max_event_bytes=2048, **mapping)
    keys = [b"k%d" % index for index in range(30)] + [b"\xff", None]
    batches = []
    for first_offset in range(0, 600, 150):
        values = [generate_value(rng, names, irregular_share) for _ in range(150)]
        batches.append(build_messages(values, first_offset, keys))
        names = rng.sample(names, len(names))
    assert_paths_agree(options, batches)


def generate_numeric_batches(rng, labels, irregular_share):
    """Yield batches, of which about `irregular_share` have one record that is unlike the rest."""
    names, offset, timestamp = ["b", "a", "c"], 0, 1_700_000_000_000
    for _ in range(12):
        names, messages, has_ids = rng.sample(names, 3), [], rng.random() < 0.3
        irregular_row = rng.randrange(60) if rng.random() < irregular_share else None
        for row in range(60):
            label, key = rng.choice(labels), rng.choice([b"x", b"y", b"\xff"])
            features = {name: rng.gauss(labels.index(label) + offset // 400 * 9) for name in names}
            event = {"features": features, "label": label} | ({"id": row} if has_ids else {})
            timestamp += rng.randrange(-20, 40)
            value = json.dumps(event).encode()
            if row == irregular_row:
                change = rng.choice(["value", "value", "label", "id", "key", "time", "offset"])
                if change == "value":
                    value = generate_value(rng, names, 1)
                elif change == "label":
                    label = rng.choice([*MEMBERS["label"], "new", 1e200])
                    value = json.dumps(event | {"label": label}).encode()
                elif change == "id":
                    value = json.dumps(event | {"id": rng.choice(["x" * 300, 2**64])}).encode()
                elif change == "key":
                    key = rng.choice([b"rare", None])
                elif change == "time":
                    timestamp += rng.choice([900, 5000, -(10**7), 10**7, 2**53])
                else:
                    offset = max(offset - 90, 0) if not messages else offset + 5
            messages.append(Message("input", 0, offset, key, value, timestamp=(1, timestamp)))
            offset += 1
        yield messages
        if rng.random() < irregular_share / 4:  # a repeated batch, which must be skipped
            yield messages


NUMERIC_CASES = [
    ({}, ["a", "b"]),
    ({"class_probabilities": True}, ["a", " b ", None]),
    ({"preset": "paper", "key_expiry_seconds": 4}, [1, True, 1.0, "1"]),
    ({"task": "regression"}, [0.5, 2, "3.5"]),
    ({"task": "unsupervised"}, ["a", None]),
]


@pytest.mark.parametrize(("options", "labels"), NUMERIC_CASES)
def test_numeric_batches_change_no_output(options, labels):
    options = Settings(max_event_bytes=2048, **options)
    for seed in range(25):
        batches = list(generate_numeric_batches(random.Random(seed), labels, seed and 0.4))
        numeric_count = assert_paths_agree(options, batches)
        assert numeric_count or seed


@pytest.mark.parametrize(
    ("features", "fixed_count"),
    [
        pytest.param([{"a": 1, "b": "x"}] * 64, 64, id="the same names"),
        pytest.param([{"a": 1, "b": 2}, {"b": 2, "a": 1}] * 32, 0, id="a varying order"),
        pytest.param([{"a": 1, "b": 2}] * 10 + [{"c": 1}] * 8 + [{"a": 1, "b": 2}] * 46, 10),
    ],
)
def test_features_are_fixed_only_while_their_names_repeat(features, fixed_count):
    options = Settings()
    messages = build_messages(json.dumps({"features": each}).encode() for each in features)
    batch = BatchDeserializer(create_warm_decoder(options), messages, set(), Engine(options), 1e12)
    assert sum(isinstance(instance.features, FixedFeatures) for instance in batch) == fixed_count

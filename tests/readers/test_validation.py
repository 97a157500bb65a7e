import base64
import gzip
import json
import random

import pytest

from ctxstream.errors import UsageError
from ctxstream.readers.batches import MAX_COLUMNS, MAX_LINE_LENGTH
from ctxstream.types import Category, Instance
from tests.support.cli import read_lines, run_cli
from tests.support.files import build_csv, read_instances, read_values

AMOUNTS = random.Random(0).sample(range(100, 30_000), 200)


def build_json_lines(name, values):
    return "".join(json.dumps({"x": 1, "label": "a", name: value}) + "\n" for value in values)


@pytest.mark.parametrize(
    "content",
    [
        "x,label\n" + "".join(f"1,{amount}\n" for amount in AMOUNTS),
        build_json_lines("label", AMOUNTS),
        {"x": [1] * len(AMOUNTS), "label": AMOUNTS},
    ],
    ids=["csv", "json", "parquet"],
)
def test_an_integer_target_needs_an_explicit_task(create_source, content):
    with pytest.raises(UsageError, match="--task regression"):
        read_instances(create_source(content))
    for task in ("regression", "classification"):
        assert [i.label for i in read_instances(create_source(content, task=task))] == AMOUNTS


def test_many_numbered_classes_are_accepted(create_source):
    labels = random.Random(0).choices(range(200), k=500)
    assert len(read_instances(create_source(build_json_lines("label", labels)))) == 500


def test_base64_decimals_are_rejected_but_codes_are_not(create_source):
    encoded = [base64.b64encode(amount.to_bytes(2)).decode() for amount in AMOUNTS]
    for content in (build_json_lines("x", encoded), build_csv(*encoded)):
        with pytest.raises(UsageError, match="'x' holds base64"):
            read_instances(create_source(content))
        assert read_values(create_source(content, category_fields=["x"])) == encoded
    airports = [f"KJF{letter}" for letter in "ABCDEFGHIJK"]
    assert read_values(create_source(build_csv(*airports))) == airports


def test_json_in_a_string_is_expanded_in_events_and_rejected_in_tables(create_source):
    payloads = [json.dumps({"amount": amount}) for amount in AMOUNTS]
    instance = read_instances(create_source(build_json_lines("x", payloads)))[0]
    assert instance.features == {"x.amount": AMOUNTS[0]}
    with pytest.raises(UsageError, match="'x' holds serialized objects"):
        read_instances(create_source({"x": payloads, "label": ["a"] * len(payloads)}))


def test_formatted_numbers_can_be_declared(create_source):
    for content in (build_json_lines("x", ["$1,250.50"]), {"x": ["$1,250.50"], "label": ["a"]}):
        assert read_values(create_source(content, number_fields=["x"])) == [1250.5]


def test_nominal_arff_values_are_marked_as_categories(create_source):
    content = "@attribute x {1.5,2}\n@attribute label {a}\n@data\n1.5,a\n"
    assert list(map(type, read_values(create_source(content)))) == [Category]


@pytest.mark.parametrize("content", ["0.5,a,yes\n1.5,b,no\n", "0,5;a;yes;\n1,5;b;no;\n"])
def test_columns_without_a_header_are_named_from_1(create_source, content):
    assert read_instances(create_source(content, header=False, label_field="3")) == [
        Instance({"1": 0.5, "2": "a"}, "yes", key="data"),
        Instance({"1": 1.5, "2": "b"}, "no", key="data"),
    ]


@pytest.mark.parametrize(
    "content",
    [
        "label\n9.5\n8\n",
        "day,label\n2025-03-01,9.5\n2025-03-02,8\n",
        '{"id": 1, "label": 9.5}\n{"id": 2, "label": 8}\n',
        {"label": [9.5, 8]},
    ],
)
def test_a_target_needs_no_features(create_source, content):
    instances = read_instances(create_source(content, task="regression"))
    assert [(i.features, i.label) for i in instances] == [({}, 9.5), ({}, 8)]


@pytest.mark.parametrize(
    "content",
    [
        "x,site\n1.5,a\n2,b\n",
        "Readings, by site\n\nx;site\n1,5;a\n2;b\n",
        "Readings,,\n,x,site\n0,1.5,a\n1,2,b\n",
        '"x" "site"\n"1" 1.5 "a"\n"2" 2 "b"\n',
        "x,site,label\n1.5,a,p\n2,b,q\n",
        "@attribute x real\n@attribute site {a,b}\n@data\n1.5,a\n2,b\n",
        '{"x": 1.5, "site": "a"}\n{"x": 2, "site": "b"}\n',
        {"x": [1.5, 2], "site": ["a", "b"]},
    ],
)
def test_an_unsupervised_file_needs_no_label_column(create_source, content):
    source = create_source(content, task="unsupervised")
    assert read_instances(source) == [
        Instance({"x": 1.5, "site": "a"}, key="data"),
        Instance({"x": 2, "site": "b"}, key="data"),
    ]


@pytest.mark.parametrize(
    ("build_content", "message"),
    [
        (lambda: gzip.compress(b"x" * (MAX_LINE_LENGTH + 1), 1), "a line is longer than"),
        (lambda: "x," * MAX_COLUMNS + "label\n", "16,385 columns; the limit is 16,384"),
        (lambda: "".join(f"x{n}," for n in range(5000)) + "label\n", "the limit is 2,048"),
        (lambda: build_csv(*[1] * 99, "1," * 10**5 + "1"), "line 101: the header has 2 cells"),
        (lambda: "@relation r\n" + ("%" * 999 + "\n") * 20_000, "no @data line"),
        (lambda: "@relation r\n@attribute x real\n1.5\n", "not followed by a @data line"),
    ],
)
def test_input_beyond_a_limit_is_rejected(create_source, build_content, message):
    with pytest.raises(UsageError, match=message):
        read_instances(create_source(build_content()))


def test_numbers_give_the_same_predictions_as_json_strings_json_numbers_and_csv(tmp_path):
    rows = [(amount / 100, amount > 15_000) for amount in AMOUNTS]
    contents = [
        "x,label\n" + "".join(f"{x},{label}\n" for x, label in rows),
        "\n".join(json.dumps({"x": x, "label": label}) for x, label in rows),
        "\n".join(json.dumps({"x": f"{x:.2f}", "label": label}) for x, label in rows),
    ]
    file, output, predictions = tmp_path / "data.txt", tmp_path / "output.jsonl", []
    for content in contents:
        file.write_text(content)
        run_cli("backtest", file, "--predictions", output)
        predictions.append(read_lines(output))
    assert predictions[0] == predictions[1] == predictions[2]
    assert sum(event["correct"] for event in predictions[0]) > 180


def test_a_target_written_as_strings_is_rejected_too(create_source):
    with pytest.raises(UsageError, match="--task regression"):
        read_instances(create_source(build_json_lines("label", map(str, AMOUNTS))))


def test_a_column_name_matches_in_either_unicode_normal_form(create_source):
    source = create_source("x,gro\u0308sse\n1,a\n", label_field="Gr\xf6sse")
    assert read_instances(source)[0].label == "a"

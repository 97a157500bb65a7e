import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxstream.classification_metrics import ClassificationMetrics, ClassSummary


def test_a_model_that_never_predicts_the_rare_class_scores_one_half():
    metrics = ClassificationMetrics()
    metrics.update([0] * 99 + [1, None], [0] * 101)
    assert metrics.balanced_accuracy == 0.5
    assert metrics.summarize_classes() == [
        ClassSummary(0, count=99, recall=1, precision=0.99),
        ClassSummary(1, count=1, recall=0, precision=None),
    ]
    assert metrics.auc is None


@given(
    rows=st.lists(st.tuples(st.booleans(), st.integers(0, 20)), min_size=2, max_size=40),
    split=st.integers(0, 40),
)
def test_auc_is_the_share_of_correctly_ordered_pairs_however_rows_are_batched(rows, split):
    metrics = ClassificationMetrics()
    for batch in rows[:split], rows[split:]:
        scores = np.array([score / 20 for _, score in batch])
        labels = [label for label, _ in batch]
        metrics.update(labels, (scores > 0.5).tolist(), np.maximum(scores, 1 - scores))
    pairs = [np.sign(a - b) / 2 + 0.5 for p, a in rows for n, b in rows if p and not n]
    assert metrics.auc == (pytest.approx(np.mean(pairs)) if pairs else None)


def test_classes_past_the_limit_count_only_against_precision():
    metrics = ClassificationMetrics(max_classes=2)
    metrics.update([1, True, "c", "d"], [1, True, 1, "c"])
    assert metrics.summarize_classes() == [ClassSummary(1, 1, 1, 0.5), ClassSummary(True, 1, 1, 1)]


def test_a_monitored_models_outputs_can_be_probabilities_or_classes():
    labels, is_correct = ["ok", "ok", "fraud", "fraud", None], [True, True, True, False, False]
    for outputs, auc in (([0.1, 0.2, 0.9, 0.3, 0.5], 1), (["ok", "ok", "fraud", "ok", "x"], None)):
        metrics = ClassificationMetrics()
        metrics.update_from_outputs(labels, outputs, is_correct)
        assert metrics.summarize_classes() == [
            ClassSummary("ok", 2, 1, 2 / 3),
            ClassSummary("fraud", 2, 0.5, 1),
        ]
        assert metrics.auc == auc


@pytest.mark.parametrize("sentinel", [-999, -1, 2])
def test_an_output_outside_zero_to_one_is_left_out_of_the_auc(sentinel):
    metrics = ClassificationMetrics()
    metrics.update_from_outputs([0, 1, 0, 1], [0.2, 0.9, sentinel, sentinel], [1, 1, 0, 0])
    assert (metrics.auc, metrics.balanced_accuracy) == (1, 0.5)

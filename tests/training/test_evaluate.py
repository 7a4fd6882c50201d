"""`evaluate`, beside scikit-learn's metrics."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import memory_added

import leanfeed as lf

metrics = pytest.importorskip("sklearn.metrics")


def scored(scores, y, **more):
    return lf.pack({"score": scores, "y": y, **more})


@settings(max_examples=15)
@given(st.integers(0, 99), st.sampled_from([1, 2, 9]), st.sampled_from([7, 1000]))
def test_two_classes_score_as_in_scikit_learn_with_ties_and_weights(seed, digits, batch_size):
    random = np.random.default_rng(seed)
    scores = random.uniform(0.06, 0.94, 300).round(digits)
    y = (random.random(300) < scores).astype(int)
    weight = random.integers(0, 4, 300).astype("f4")
    found = lf.evaluate("score", scored(scores, y, weight=weight), batch_size=batch_size)
    false, true, _ = metrics.roc_curve(y, scores, sample_weight=weight)
    assert found.ks == pytest.approx(abs(true - false).max())
    for ours, theirs in [
        (found.auc, metrics.roc_auc_score),
        (found.pr_auc, metrics.average_precision_score),
        (found.log_loss, metrics.log_loss),
    ]:
        assert ours == pytest.approx(theirs(y, scores, sample_weight=weight))
    assert found.accuracy == pytest.approx(np.average((scores > 0.5) == y, weights=weight))


@pytest.mark.parametrize("share", [3e-5, 0.3])
def test_auc_holds_for_rare_positives_and_crowded_scores(share):
    random = np.random.default_rng(1)
    y = (random.random(600_000) < share).astype(int)
    scores = 1 / (1 + np.exp(11 - random.normal(size=len(y)) - 1.4 * y))
    for order in (np.arange(len(y)), scores.argsort()):
        found = lf.evaluate(scores[order], scored(scores[order], y[order]))
        assert found.auc == pytest.approx(metrics.roc_auc_score(y, scores), abs=2e-4)
        assert found.pr_auc == pytest.approx(metrics.average_precision_score(y, scores), rel=0.01)


def test_gains_go_down_the_scores_in_equal_bands():
    y = np.array([1, 1, 1, 0, 1, 0, 0, 0, 0, 0, 0, 0])
    found = lf.evaluate("score", scored(np.linspace(0.9, 0.1, 12), y))
    assert [it.gain for it in found.gains(3)] == pytest.approx([0.75, 1, 1])
    assert [it.lift for it in found.gains(3)] == pytest.approx([2.25, 1.5, 1])
    assert [it.rate for it in found.gains(3)] == pytest.approx([0.75, 0.25, 0])
    tied = lf.evaluate("score", scored(np.full(12, 0.5), y))
    assert [it.lift for it in tied.gains(4)] == pytest.approx([1] * 4)
    assert json.loads(json.dumps(found.to_dict()))["auc"] == found.auc


def test_logits_classes_and_numbers():
    random = np.random.default_rng(0)
    logits, y = random.normal(size=(500, 3)), random.integers(0, 3, 500)
    chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    for outputs in (logits, chances):
        found = lf.evaluate(lambda batch: batch["score"], scored(outputs, y))
        assert found.log_loss == pytest.approx(metrics.log_loss(y, chances))
        assert (found.accuracy, found.auc) == (np.mean(logits.argmax(1) == y), None)
    amounts = (1e6 + 30 * logits[:, 0]).astype("f4")
    guesses = amounts + logits[:, 1]
    found = lf.evaluate("score", scored(guesses, amounts))
    assert found.rmse == pytest.approx(metrics.root_mean_squared_error(amounts, guesses))
    assert found.mae == pytest.approx(metrics.mean_absolute_error(amounts, guesses))
    assert found.r2 == pytest.approx(metrics.r2_score(amounts.astype("f8"), guesses))


def test_what_has_no_score_is_told():
    scores = np.array([0.1, 0.9, 0.4, 0.8])
    with pytest.warns(lf.DataWarning, match="1 rows without a label"):
        assert lf.evaluate("score", scored(scores, np.array([0, 1, np.nan, 1]))).auc == 1
    with pytest.warns(lf.DataWarning, match="of one class"):
        assert lf.evaluate("score", scored(scores, np.ones(4, int))).auc is None
    data = scored(scores, np.array([0, 1, 0, 1]))
    with pytest.raises(lf.InputError, match="missing, infinite"):
        lf.evaluate(np.array([0.1, np.nan, 0.2, 0.3]), data)
    with pytest.raises(lf.InputError, match="there are 4 rows"):
        lf.evaluate(scores[:3], data)
    with pytest.raises(lf.InputError, match="no label"):
        lf.evaluate("score", data.select("score"))


def test_the_budget_holds_on_many_rows(tmp_path):
    random = np.random.default_rng(0)
    lf.pack({"s": random.random(500_000), "y": random.integers(0, 2, 500_000)}, tmp_path / "d")
    code = """
        data = lf.concat([lf.open(sys.argv[1])] * 12)
        noise = np.random.default_rng(0)
        model = lambda batch: batch["s"] * noise.random(len(batch["s"]))
        assert abs(lf.evaluate(model, data, memory="45MB", batch_size=8192).auc - 0.5) < 0.01
    """
    assert 0 < memory_added(code, tmp_path / "d") < 45e6

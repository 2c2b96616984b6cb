import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn import metrics as sklearn_metrics
from sklearn.linear_model import LogisticRegression

from cachedsum.base.errors import CachedsumError
from cachedsum.base.storage import Location
from cachedsum.config.sweep import Architecture, Training
from cachedsum.data import synthetic
from cachedsum.data.label_kinds import Binary
from cachedsum.model import measuring, training
from cachedsum.model.inputs import Inputs, Summaries
from cachedsum.model.measuring import peak_bytes
from cachedsum.model.network import Network
from cachedsum.tabular.linear import PENALTIES
from tests.helpers import prepare

SMALL = Architecture(width=16)
QUICK = Training(max_epochs=2, batch_size=32)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("meds")
    synthetic.write_synthetic_cohort(Location.parse(root), 300)
    return prepare(root, root / "cache")


def fit(data, integration=None, seed=0, settings=QUICK, architecture=SMALL, events=4, device="cpu"):
    vectors = np.random.default_rng(0).normal(size=(300, 6)).astype(np.float32)
    summaries = Summaries.standardised(vectors, np.ones(300, bool), data.cohort.split) if integration else None
    inputs = Inputs(data, events, summaries, device)
    fitted = training.fit(inputs, architecture, settings, integration, seed)
    held_out = training.predict(fitted.network, inputs, data.cohort.rows(2), settings.batch_size)
    return SimpleNamespace(**vars(fitted), held_out_probability=held_out)


def relabelled(data, split, label):
    return replace(
        data, cohort=replace(data.cohort, label=np.where(data.cohort.split == split, label, data.cohort.label))
    )


@pytest.mark.parametrize("integration", [None, "film", "token"])
def test_every_parameter_trains(data, integration):
    trained = fit(data, integration).network.state_dict()
    torch.manual_seed(0)
    for name, initial in Network(SMALL, data.cohort.vocabulary_size, integration, 6).state_dict().items():
        assert 1e-4 < (trained[name] - initial).abs().max() < 0.1, name


def test_direct_starts_as_a_ridge_model_of_the_summary_and_keeps_it_if_the_tail_adds_nothing(data):
    cohort, train = data.cohort, data.cohort.rows(0)
    vectors = np.random.default_rng(0).normal(size=(300, 6)).astype(np.float32)
    vectors[:, 0] += 9 * cohort.label  # no correction can raise an AUROC of 1
    summaries = Summaries.standardised(vectors, np.ones(300, bool), cohort.split)
    inputs = Inputs(data, 4, summaries, "cpu")
    fitted = training.fit(inputs, SMALL, QUICK, "direct", 0)
    ridge = LogisticRegression(C=1 / min(PENALTIES), tol=1e-8).fit(summaries.vectors[train], cohort.label[train])
    assert fitted.best_epoch == 0 and len(fitted.history) == 2
    assert training.predict(fitted.network, inputs, np.arange(300), 32) == pytest.approx(
        ridge.predict_proba(summaries.vectors)[:, 1], abs=2e-3
    )


def test_direct_learns_from_the_tail_what_the_summary_lacks(data):
    last_value = data.events.value[data.cohort.end - 1]
    data = replace(data, cohort=replace(data.cohort, label=last_value > 0))
    fitted = fit(data, "direct", settings=Training(learning_rate=0.02, batch_size=16, patience=10))
    assert fitted.best_epoch > 0
    assert sklearn_metrics.roc_auc_score(data.cohort.label[data.cohort.rows(2)], fitted.held_out_probability) > 0.9


def test_the_seed_alone_decides_a_trial(data):
    dropping = Architecture(width=16, dropout=0.2)
    first = fit(data, "film", architecture=dropping).held_out_probability
    other = fit(data, "film", seed=1, architecture=dropping).held_out_probability
    assert not np.allclose(first, other)
    assert np.array_equal(first, fit(data, "film", architecture=dropping).held_out_probability)


def test_arms_share_the_batch_order(data, monkeypatch):
    orders, batches = [], training.training_batches
    monkeypatch.setattr(
        training, "training_batches", lambda *given: orders.append(given[1].tolist()) or batches(*given)
    )
    fit(data)
    fit(data, "token", events=9)
    assert orders[:5] == orders[5:] and orders[0] != orders[2]


def test_training_stops_early_and_restores_the_best_epoch(data):
    fitted = fit(data, settings=Training(max_epochs=40, patience=2, learning_rate=0.01))
    scores = [epoch["tuning_auroc"] for epoch in fitted.history]
    assert len(scores) == fitted.best_epoch + 2 < 40 and fitted.best_epoch == np.argmax(scores) + 1
    stopped_there = fit(data, settings=Training(max_epochs=fitted.best_epoch, learning_rate=0.01))
    assert np.array_equal(fitted.held_out_probability, stopped_there.held_out_probability)


def test_held_out_labels_steer_nothing(data):
    flipped = relabelled(data, 2, ~data.cohort.label)
    assert np.array_equal(fit(data).held_out_probability, fit(flipped).held_out_probability)


def test_with_one_class_in_tuning_it_stops_on_loss(data):
    fitted = fit(relabelled(data, 1, True), settings=Training(max_epochs=5))
    assert fitted.stopped_on == "loss"
    assert fitted.best_epoch == np.argmin([epoch["tuning_loss"] for epoch in fitted.history]) + 1


def test_divergence_is_named(data):
    with pytest.raises(CachedsumError, match="diverged"):
        fit(data, settings=Training(learning_rate=1e30))


def test_a_batch_in_pieces_has_the_whole_batchs_gradient_and_predictions(data):
    inputs, rows = Inputs(data, 120, None, "cpu"), np.arange(64)[::-1].copy()
    whole = Network(SMALL, data.cohort.vocabulary_size)
    pieced = copy.deepcopy(whole)
    for network, piece_events in [(whole, None), (pieced, 500)]:
        [pieces] = inputs.batches(rows, 64, piece_events)
        assert (len(pieces) > 9) == bool(piece_events)
        training.train_step(network, training.optimiser_for(network, 0.0), pieces, Binary())
    torch.testing.assert_close(*([weight.grad for weight in network.parameters()] for network in (whole, pieced)))
    singly = [training.predict(whole, inputs, rows[[index]], 1)[0] for index in range(64)]
    assert training.predict(whole, inputs, rows, 8) == pytest.approx(singly, abs=1e-6)


def test_summaries_are_standardised_on_train_rows_that_have_one():
    vectors = np.float32([[1, 5], [3, 5], [0, 0], [1e6, 7]])
    summaries = Summaries.standardised(vectors, np.array([True, True, False, True]), np.array([0, 0, 0, 2]))
    assert summaries.vectors.tolist() == [[-1, 0], [1, 0], [0, 0], [10, 2]]


def test_step_memory_is_the_same_on_tensors_without_values(monkeypatch):
    arguments = Architecture(), 50, "film", 16, (64, 40), "cpu", Binary()
    real = measuring.step_memory_mb.__wrapped__(*arguments)
    monkeypatch.setattr(measuring, "_FAKED_ABOVE_EVENTS", 0)
    assert measuring.step_memory_mb.__wrapped__(*arguments) == real > 0


def test_peak_memory_counts_what_is_alive_at_once():
    def step():
        first = torch.zeros(1_000)
        del first
        return torch.zeros(500).view(5, 100) + 1

    assert peak_bytes(step, [torch.zeros(10)]) == 4 * (10 + 1_000)
    short, long = (measuring.step_memory_mb(SMALL, 20, None, 0, (64, events), "cpu", Binary()) for events in (32, 128))
    assert 3 < long / short < 4.5


@pytest.mark.parametrize("seed", range(10))
def test_metrics_equal_scikit_learns(seed):
    random = np.random.default_rng(seed)
    probability = random.random(200).round(1 + seed % 3).clip(0.5 * (seed == 0), 1)
    label = random.random(200) < probability * 0.6 + 0.1
    assert Binary().score(label, probability) == pytest.approx(
        {
            "auroc": sklearn_metrics.roc_auc_score(label, probability),
            "auprc": sklearn_metrics.average_precision_score(label, probability),
            "accuracy": sklearn_metrics.accuracy_score(label, probability >= 0.5),
            "loss": sklearn_metrics.log_loss(label, probability),
        }
    )
    assert Binary().score(label & False, probability)["auroc"] is None

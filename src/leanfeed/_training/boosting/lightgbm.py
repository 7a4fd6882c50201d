"""LightGBM's part: its network, its matrices and its callback."""

import logging
import socket
from collections.abc import Mapping

import lightgbm
import numpy as np

from leanfeed._data.matrices.lightgbm import Matrix, making_matrices
from leanfeed._data.matrices.models import Estimator
from leanfeed._errors import InputError
from leanfeed._schema import Array
from leanfeed._training.boosting.plan import Scores
from leanfeed._training.boosting.session import Session

_TRAIN = "training"
_VALID = "valid"


class _RoundReporter:
    """It comes after the callback that records the scores, and before LightGBM's own stopping."""

    order = 25

    def __init__(self, session: Session) -> None:
        self._session = session
        self._results: list[object] = []

    def __call__(self, env: lightgbm.callback.CallbackEnv) -> None:
        results = env.evaluation_result_list or []
        self._results.append(results)
        scores: dict[str, Scores] = {_TRAIN: {}, _VALID: {}}
        for data, metric, score, *_ in results:
            scores[data][metric] = float(score)
        stop = self._session.after_round(scores[_TRAIN], scores[_VALID], env.end_iteration)
        best = self._session.ruling.best
        if stop or (best is not None and env.iteration + 1 == env.end_iteration):
            best = env.iteration if best is None else best
            raise lightgbm.callback.EarlyStopException(best, self._results[best])  # type: ignore[arg-type]


def fit(model: Estimator, session: Session) -> None:
    own = model.get_params()
    job = session.job(own["num_leaves"], own["n_estimators"])
    made: list[Matrix] = []

    def matrix(params: Mapping[str, object], **_: object) -> Matrix:
        table = session.valid if made else session.train
        assert table is not None
        dataset = Matrix(table, job, made[0] if made else None, params)
        if session.plan.class_counts:
            _index_classes(dataset, session, None if made else own["class_weight"])
        if not made and isinstance(params, dict):  # training must bin as the budget allows
            params.update(dataset.params or {})
        made.append(dataset)
        return dataset

    rows, labels = session.stub()
    sets = [(rows, labels)]
    if session.valid is not None:
        sets.append((np.copy(rows), labels))
    given: dict[str, object] = {"eval_set": sets, "eval_names": [_TRAIN, _VALID]}
    if session.plan.columns.group:
        given |= {"group": [len(rows)], "eval_group": [[len(rows)]] * len(sets)}
    lent = _network(session) | _quiet(own)
    if own["n_jobs"] is None:
        lent["n_jobs"] = session.worker.threads
    model.set_params(**lent)
    if (lent | own).get("verbose") == -1:  # its network talks before it has read the parameters
        lightgbm.register_logger(logging.getLogger("lightgbm"))
    with making_matrices(matrix):
        model.fit(rows, labels, callbacks=[_RoundReporter(session)], **given)
    _forget(model, lent.keys() - own.keys() - {"verbose"})
    model.set_params(n_jobs=own["n_jobs"])


def _quiet(params: Mapping[str, object]) -> dict[str, object]:
    return {"verbose": -1} if params.keys().isdisjoint({"verbose", "verbosity"}) else {}


def _index_classes(dataset: Matrix, session: Session, class_weight: object) -> None:
    """What the model's `fit` does to the labels that it is given."""
    counts = session.plan.class_counts
    values = np.array(list(counts), np.float32)
    labels = np.asarray(dataset.label)
    indices = values.searchsorted(labels).clip(max=len(values) - 1)
    if len(new := labels[values[indices] != labels]):
        raise InputError(
            f"valid has the class {new[0]:g}, which train lacks. Split with stratify=, or leave "
            "those rows out."
        )
    dataset.set_label(indices.astype(np.float32))
    if class_weight is not None:
        weights = _class_weights(class_weight, counts)[indices]
        dataset.set_weight(weights if dataset.weight is None else weights * dataset.weight)


def _class_weights(class_weight: object, counts: Mapping[float, int]) -> Array:
    if isinstance(class_weight, Mapping):
        return np.array([class_weight.get(value, 1) for value in counts])
    rows = np.array(list(counts.values()))
    return np.asarray(rows.sum() / np.count_nonzero(rows) / np.maximum(rows, 1))


def _network(session: Session) -> dict[str, object]:
    worker = session.worker
    if worker.world_size == 1:
        return {}
    with socket.create_server((worker.address, 0)) as held:  # until all have chosen theirs
        port = held.getsockname()[1]
        machines = worker.share(f"{worker.address}:{port}")
    return {
        "tree_learner": "data",
        "machines": ",".join(machines),
        "num_machines": worker.world_size,
        "local_listen_port": port,
        "pre_partition": True,
    }


def _forget(model: Estimator, names: set[str]) -> None:
    """The model is used where there is no network."""
    model.booster_.free_network()
    for name in names:
        model._other_params.pop(name)
        model.booster_.params.pop(name, None)
        delattr(model, name)

"""XGBoost's part: its tracker, its matrices and its callback."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import xgboost

from leanfeed._data.matrices.models import Estimator
from leanfeed._data.matrices.xgboost import making_matrices, matrix_of
from leanfeed._errors import InputError
from leanfeed._training.boosting.plan import Scores
from leanfeed._training.boosting.session import Session


class _Reporting(xgboost.callback.TrainingCallback):
    def __init__(self, session: Session, rounds: int) -> None:
        super().__init__()
        self._session = session
        self._rounds = rounds

    def after_iteration(
        self,
        model: xgboost.Booster,
        epoch: int,
        evals_log: xgboost.callback.TrainingCallback.EvalsLog,
    ) -> bool:
        train, valid = (_latest(evals_log.get(f"validation_{n}", {})) for n in (0, 1))
        return self._session.after_round(train, valid, self._rounds)


def _latest(log: Mapping[str, Sequence[object]]) -> Scores:
    return {name: float(str(scores[-1])) for name, scores in log.items()}


def fit(model: Estimator, session: Session) -> None:
    if model.booster == "gblinear" or model.tree_method not in (None, "auto", "hist"):
        raise InputError('XGBoost reads rows in blocks only with tree_method="hist", its default.')
    if model.early_stopping_rounds and session.valid is None:
        raise InputError("early_stopping_rounds needs valid=, a dataset to validate on.")
    leaves = model.max_leaves or (model.max_depth and 2**model.max_depth)
    job = session.job(leaves, model.get_num_boosting_rounds())

    def matrix(ref: xgboost.DMatrix | None, **_: object) -> xgboost.DMatrix:
        table = session.train if ref is None else session.valid
        assert table is not None
        made = matrix_of(table, job, ref, model.max_bin, model.missing, model.n_jobs)
        if ref is None and model.feature_weights is not None:
            made.set_info(feature_weights=model.feature_weights)
        return made

    rows, labels = session.stub()
    sets = [(rows, labels)]
    if session.valid is not None:
        sets.append((np.copy(rows), labels))
    own_callbacks = model.callbacks
    model.callbacks = [_Reporting(session, model.get_num_boosting_rounds()), *(own_callbacks or ())]
    if session.train.features.categories:
        model.enable_categorical = True
    with _joined(session), making_matrices(model, matrix):
        model.fit(rows, labels, eval_set=sets, verbose=False)
    model.callbacks = own_callbacks
    _keep_the_best(model, session.ruling.best)


def _keep_the_best(model: Estimator, best: int | None) -> None:
    """Later trees are cut off, since a saved booster would use them."""
    booster = model.get_booster()
    attributes = booster.attributes()
    if best is None:
        best = getattr(model, "best_iteration", None)
    if best is not None:
        model._Booster = _first_rounds(booster, best + 1)
        model._Booster.set_attr(**attributes | {"best_iteration": str(best)})


def _first_rounds(booster: xgboost.Booster, rounds: int) -> xgboost.Booster:
    """A slice loses the values of its categories, so they are copied over.

    That is done in the saved bytes, since parsed trees would take many times their size.
    """
    cut = booster[:rounds]
    whole = booster.save_raw("ubj")
    categories = whole[_categories_in(whole)]
    del whole
    saved = cut.save_raw("ubj")
    saved[_categories_in(saved)] = categories
    cut.load_model(saved)
    return cut


def _categories_in(saved: bytearray) -> slice:
    """From their key to the next one. In UBJSON, a key follows its length."""
    own, following = (b"L" + len(key).to_bytes(8) + key for key in (b"cats", b"gbtree_model_param"))
    return slice(saved.index(b"{" + own), saved.index(following))


@contextmanager
def _joined(session: Session) -> Iterator[None]:
    worker = session.worker
    if worker.world_size == 1:
        yield
        return
    tracker = None
    if worker.rank == 0:
        tracker = xgboost.RabitTracker(worker.world_size, worker.address, sortby="task")
        tracker.start()
    address = worker.share(tracker and tracker.worker_args())[0]
    with xgboost.collective.CommunicatorContext(**address, dmlc_task_id=f"{worker.rank:06}"):
        yield
    if tracker:
        tracker.wait_for()

"""A worker of boosted trees. It runs the model's own `fit`, on matrices that it makes itself."""

from importlib import import_module

from leanfeed._data.matrices.models import Estimator
from leanfeed._progress import Activity
from leanfeed._training.boosting.plan import Plan
from leanfeed._training.boosting.session import Session
from leanfeed._training.boosting.teams import Teammate
from leanfeed._workers import Worker


def boost_as_worker(plan: Plan, worker: Worker) -> Estimator | None:
    return boost(plan, Teammate.of_worker(worker))


def boost(plan: Plan, worker: Teammate) -> Estimator | None:
    """The fitted model, from rank 0."""
    with Activity("fit", "boosting", unit="rounds") as activity:
        model = plan.build()
        if plan.rounds is not None:
            model.set_params(n_estimators=plan.rounds)
        if plan.seed and model.random_state is None:
            model.set_params(random_state=plan.seed)
        library = import_module(f"{__package__}.{plan.library}")
        library.fit(model, Session(plan, worker, activity))
    return None if worker.rank else model

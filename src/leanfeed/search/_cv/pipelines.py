"""Cutting a pipeline into stages, so that candidates share the steps on which they agree."""

from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from leanfeed.search._candidates import Candidates
from leanfeed.search._foreign import ArrayLike, Estimator, Params
from leanfeed.search._scoring import routing_enabled

Steps = list[tuple[str, Estimator]]


def stages(estimator: Estimator, candidates: Candidates) -> list[tuple[int, list[str]]]:
    """For each shared stage, the step that it stops before and the parameters that it varies.

    A stage ends only where the next step varies, so no output is kept that has one reader.
    """
    if type(estimator) is not Pipeline or estimator.transform_input:
        return []
    positions = {name: position for position, (name, _) in enumerate(estimator.steps)}
    names = candidates.names(lambda values: True)
    steps = {name: positions.get(name.partition("__")[0], -1) for name in names}
    if -1 in steps.values():  # a parameter of the pipeline itself
        return []
    several = len(candidates.spaces) > 1
    varied = candidates.names(lambda values: several or hasattr(values, "rvs") or len(values) > 1)
    never_repeated = candidates.names(lambda values: not several and hasattr(values, "pdf"))
    last = min((steps[name] for name in never_repeated), default=len(positions))
    stops = sorted({steps[name] for name in varied if 0 < steps[name] <= last})
    return [
        (stop, sorted(name for name in varied if start <= steps[name] < stop))
        for start, stop in zip([0, *stops], stops, strict=False)
    ]


def fit_transform(
    pipeline: Pipeline, start: int, stop: int, X: ArrayLike, y: ArrayLike, params: Params
) -> tuple[ArrayLike, Steps]:
    """Fit some leading steps just as the whole pipeline would. Returns their output, and them."""
    ending = (pipeline.steps[-1][0], "passthrough")
    part = with_steps(pipeline, [*pipeline.steps[start:stop], ending])
    output = part.fit_transform(X, y, **params_for(pipeline, start, stop, params))
    return output, list(part.steps[:-1])


def transform(steps: Steps, X: ArrayLike) -> ArrayLike:
    for _, step in steps:
        if step is not None and not isinstance(step, str):
            X = step.transform(X)
    return X


def with_steps(pipeline: Pipeline, steps: Steps) -> Pipeline:
    return Pipeline(steps, memory=pipeline.memory, verbose=pipeline.verbose)


def params_for(pipeline: Pipeline, start: int, stop: int, params: Params) -> Params:
    """Fit parameters without those that are for other steps only. Unknown ones stay, to fail."""
    if not params:
        return params
    inside = _taken(pipeline.steps[start:stop], params, stop >= len(pipeline))
    others = _taken(pipeline.steps, params, True) - inside
    return {name: value for name, value in params.items() if name not in others}


def _taken(steps: Steps, params: Params, ends: bool) -> set[str]:
    if routing_enabled():
        part = Pipeline(steps if ends else [*steps, ("", "passthrough")])
        return set(get_routing_for_object(part).consumes("fit", params))
    return {name for name in params if name.partition("__")[0] in dict(steps)}

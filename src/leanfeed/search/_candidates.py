"""Candidates, made as they are needed, and grouped by the settings that they share."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sized
from itertools import chain, islice

from sklearn.base import clone
from sklearn.model_selection import ParameterGrid, ParameterSampler

from leanfeed._digest import digest
from leanfeed._errors import InputError, printable, quote, suggest
from leanfeed.search._base import Seed
from leanfeed.search._foreign import Choices, Estimator, Params

_DRAWN_AT_ONCE = 1000  # before any split, as scikit-learn does, in case the two share a generator


class Candidates:
    """The settings of a `ParameterGrid` or `ParameterSampler`, by number."""

    def __init__(self, source: ParameterGrid | ParameterSampler) -> None:
        self._grid = source if isinstance(source, ParameterGrid) else None
        self.spaces: list[Mapping[str, Choices]] = list(
            source.param_distributions if self._grid is None else source.param_grid
        )
        self._draws: Iterator[Params] = iter(source if self._grid is None else ())
        self._drawn: list[Params] = list(islice(self._draws, _DRAWN_AT_ONCE))
        self._count = len(source)
        self._digests: dict[int, tuple[object, str]] = {}

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Params:
        if self._grid is not None:
            return dict(self._grid[index])
        self._drawn += islice(self._draws, max(index + 1 - len(self._drawn), 0))
        return self._drawn[index]

    def __getstate__(self) -> dict[str, object]:
        self._drawn += self._draws
        return vars(self) | {"_draws": iter(()), "_digests": {}}

    def first(self, count: int) -> list[Params]:
        if self._grid is not None:
            return list(islice(self._grid, count))
        return [self[index] for index in range(count)]

    def names(self, wanted: Callable[[Choices], bool]) -> set[str]:
        """The parameters whose list of values, or distribution, is `wanted`."""
        return {name for space in self.spaces for name, values in space.items() if wanted(values)}

    def key(self, index: int, names: Iterable[str]) -> Hashable:
        """Equal for two candidates exactly when they agree on the parameters `names`."""
        params = self[index]
        return tuple((name, self._identity(params[name])) for name in names if name in params)

    def _identity(self, value: object) -> Hashable:
        if value is None or isinstance(value, int | float | str):
            return type(value).__name__, value
        if id(value) not in self._digests:
            self._digests[id(value)] = value, digest(value)  # kept, so that its id stays its own
        return self._digests[id(value)][1]


def grid_of(param_grid: object) -> Candidates:
    return _checked("param_grid", lambda: ParameterGrid(param_grid))


def sample_of(option: str, distributions: object, count: int, random_state: Seed) -> Candidates:
    return _checked(
        option, lambda: ParameterSampler(distributions, count, random_state=random_state)
    )


def _checked(option: str, make: Callable[[], ParameterGrid | ParameterSampler]) -> Candidates:
    try:
        candidates = Candidates(make())
    except ValueError as error:
        raise InputError(f"{option} can't be searched: {error}") from None
    if not candidates:
        raise InputError(f"{option} is empty. Give it at least one parameter with values to try.")
    return candidates


def configured(estimator: Estimator, params: Params) -> Estimator:
    """An unfitted copy of the estimator with a candidate's settings."""
    return clone(estimator).set_params(**clone(params, safe=False))


def check_names(estimator: Estimator, candidates: Candidates) -> None:
    """Refuse a parameter that the estimator, or a step that the search swaps in, doesn't have."""
    for space in candidates.spaces:
        listed = {name: values for name, values in space.items() if not hasattr(values, "rvs")}
        example = {name: next(iter(values), None) for name, values in listed.items()}
        parts = [name for name in listed if any(other.startswith(f"{name}__") for other in space)]
        swaps = [{part: value} for part in parts for value in listed[part]]
        for swap in swaps or [{}]:
            chosen = {part: example[part] for part in parts} | swap
            _check_names(estimator, chosen, {name: example.get(name) for name in space} | chosen)


def _check_names(estimator: Estimator, parts: Params, example: Params) -> None:
    model = clone(estimator)
    for name in sorted(example, key=lambda name: (name not in parts, len(name))):
        if name not in parts and name in model.get_params():
            continue
        try:  # `set_params` has the last word: some estimators take names that they don't list
            model.set_params(**clone({name: example[name]}, safe=False))
        except (ValueError, AttributeError):
            raise InputError(
                f"Invalid parameter {quote(name)} for estimator {type(estimator).__name__}. "
                + suggest(name, model.get_params())
            ) from None


def describe(params: Params) -> str:
    """A candidate on one line, for a message."""
    settings = (f"{name}={' '.join(repr(params[name]).split())[:80]}" for name in sorted(params))
    return printable(", ".join(settings)) or "the estimator as it is"


def grouped(
    indices: Iterator[int], key: Callable[[int], Hashable] | None
) -> Iterator[tuple[int, Iterator[int]]]:
    """Each group of equal keys, as its first index and all of them, read only as far as needed."""
    if key is None:  # looking for a second group would read them all
        yield from ((first, chain([first], indices)) for first in islice(indices, 1))
        return
    groups: dict[Hashable, deque[int]] = {}
    unannounced: deque[deque[int]] = deque()

    def read_until_filled(queue: Sized) -> bool:
        while not queue and (index := next(indices, None)) is not None:
            if (found := key(index)) not in groups:
                groups[found] = deque()
                unannounced.append(groups[found])
            groups[found].append(index)
        return bool(queue)

    def members(group: deque[int]) -> Iterator[int]:
        while read_until_filled(group):
            yield group.popleft()

    while read_until_filled(unannounced):
        group = unannounced.popleft()
        yield group[0], members(group)

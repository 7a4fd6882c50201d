"""Accumulating, clipping, precision, steps and schedulers; and what a checkpoint may answer for."""

import functools
import os

import numpy as np
import pytest
from training import zoo

import leanfeed as lf

torch = pytest.importorskip("torch")
schedulers = torch.optim.lr_scheduler


def fixed_model():
    torch.manual_seed(5)
    return zoo.torch_model()


def decaying(optimizer):
    return schedulers.ExponentialLR(optimizer, 0.9)


def sgd(parameters):
    return torch.optim.SGD(parameters, 0.5, momentum=0.5)


OPTIONS = zoo.TORCH | {"optimizer": sgd, "accumulate": 3, "clip": 0.2, "scheduler": decaying}


@pytest.fixture(scope="module")
def plain(train):
    """Six steps of an ordinary loop, of which the fourth ends an epoch with two batches."""
    model = fixed_model()
    optimizer = sgd(model.parameters())
    scheduler = decaying(optimizer)
    feed = train.batches(20, shuffle=True).torch()
    steps = [epoch[at : at + 3] for epoch in (list(feed), list(feed)) for at in range(0, 11, 3)]
    for batches in steps[:6]:
        batch = {name: torch.cat([it[name] for it in batches]) for name in batches[0]}
        optimizer.zero_grad()
        (zoo.torch_loss(model, batch)["loss"] @ batch["weight"] / batch["weight"].sum()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.2)
        optimizer.step()
        scheduler.step()
    return zoo.flat(model)


def test_two_workers_equal_an_ordinary_loop(train, plain):
    result = lf.fit(fixed_model, train, steps=6, workers=2, **OPTIONS)
    np.testing.assert_allclose(zoo.flat(result.model), plain, atol=1e-5)


def test_so_does_one_that_validates_within_epochs_and_resumes(here, train, valid, plain, tmp_path):
    options = OPTIONS | {"valid": valid, "validate_every": 2, "checkpoint": tmp_path}
    lf.fit(fixed_model, train, steps=3, **options)
    result = lf.fit(fixed_model, train, steps=6, **options)
    np.testing.assert_allclose(zoo.flat(result.model), plain, atol=1e-5)
    found = [(it["epoch"], it["step"], it["rows"]) for it in result.history]
    assert found == [(0, 2, 120), (0, 3, 60), (0, 4, 23), (1, 6, 120)]
    assert all(it["val_loss"] > 0 for it in result.history)
    with pytest.raises(lf.InputError, match="other settings of the optimizer or its scheduler"):
        slower = {"scheduler": lambda optimizer: schedulers.ExponentialLR(optimizer, 0.5)}
        with pytest.warns(lf.DataWarning):
            lf.fit(fixed_model, train, steps=8, **options | slower)


def test_patience_counts_validations_and_a_plateau_lowers_the_rate(here, train, valid):
    def on_plateau(optimizer):
        return schedulers.ReduceLROnPlateau(optimizer, "max", 0.5, patience=0)

    options = {"valid": valid, "validate_every": 2, "scheduler": on_plateau, "patience": 2}
    result = lf.fit(
        fixed_model, train, epochs=5, monitor="val_loss", maximize=True, **zoo.TORCH | options
    )
    assert [it["learning_rate"] for it in result.history] == [0.01, 0.01, 0.005]


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_computes_in_it_and_learns_alike(here, train, precision):
    types = set()

    def loss(model, batch):
        types.add(model(batch["x"]).dtype)
        return zoo.torch_loss(model, batch)

    options = OPTIONS | {"epochs": 2, "device": "cpu"}
    half = lf.fit(fixed_model, train, precision=precision, **options | {"loss": loss})
    assert types == {getattr(torch, precision)} and half.model[0].weight.dtype == torch.float32
    full = lf.fit(fixed_model, train, **options)
    np.testing.assert_allclose(zoo.flat(half.model), zoo.flat(full.model), atol=0.02)


def test_a_loss_that_is_not_finite_names_its_step_and_is_not_saved(here, train, tmp_path):
    def spoiled(batch):
        return batch | {"x": batch["x"] / (batch["x"][:, :1] != first_of_step_three)}

    first_of_step_three = train[40]["x"][0]
    options = zoo.TORCH | {
        "epochs": 1,
        "shuffle": False,
        "checkpoint": tmp_path,
        "checkpoint_every": 1,
    }
    linear = functools.partial(torch.nn.Linear, 4, 3)
    with (
        pytest.raises(lf.InputError, match="loss is nan at step 3 of epoch 1"),
        np.errstate(all="ignore"),
    ):
        lf.fit(linear, train.map(spoiled), **options)
    with pytest.warns(lf.DataWarning, match="other maps"):
        assert np.isfinite(zoo.flat(lf.fit(linear, train, **options).model)).all()


def test_a_checkpoint_answers_only_for_what_made_it(here, train, valid, tmp_path):
    def fit(data=train, build=fixed_model, **changes):
        options = zoo.TORCH | {"valid": valid, "epochs": 1, "checkpoint": tmp_path}
        return lf.fit(build, data, **options | changes)

    class Doubled(torch.nn.Sequential):
        def forward(self, x):
            return 2 * super().forward(x)

        def _get_name(self):
            return "Sequential"

    assert fit().history == fit().history
    changes = {
        "maps": {"data": train.map(lambda batch: batch | {"x": -batch["x"]})},
        "validation data": {"valid": valid[:10]},
        "code for the model": {"build": lambda: Doubled(*fixed_model())},
        "settings of the optimizer": {"clip": 1},
    }
    for part, change in changes.items():
        with pytest.raises(lf.InputError, match=f"other {part}.*its run is over"):
            fit(**change)
    with pytest.warns(lf.DataWarning, match="other settings of the optimizer"):
        slower = fit(epochs=2, optimizer=lambda parameters: torch.optim.Adam(parameters, 1e-4))
    assert [it["learning_rate"] for it in slower.history] == [0.01, 1e-4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"acumulate": 2}, 'Did you mean "accumulate"'),
        ({"precision": "half-ish"}, "precision must be"),
        ({"clip": 0}, "clip must be"),
        ({"device": "cuda:99"}, "can't be used here"),
        ({"scheduler": lambda optimizer: 0.5}, "must make a scheduler"),
    ],
)
def test_a_wrong_option_is_named(here, train, options, message):
    with pytest.raises(lf.InputError, match=message):
        lf.fit(fixed_model, train, epochs=1, **zoo.TORCH | options)


def test_keras_accumulates_clips_and_takes_a_new_rate(here, train, tmp_path):
    keras = pytest.importorskip("keras")

    def build(rate=0.01, **options):
        model = zoo.keras_model()
        model.compile(keras.optimizers.SGD(rate, **options), "sparse_categorical_crossentropy")
        return model

    options = {"shuffle": False, "epochs": 1}
    result = lf.fit(
        build, train, batch_size=20, accumulate=3, clip=0.05, checkpoint=tmp_path, **options
    )
    plain = build(global_clipnorm=0.05)
    plain.fit(train.batches(60, shuffle=False).keras(), verbose=0)
    np.testing.assert_allclose(zoo.flat(result.model), zoo.flat(plain), atol=1e-6)
    with pytest.warns(lf.DataWarning):
        later = lf.fit(
            lambda: build(0.5), train, batch_size=20, checkpoint=tmp_path, **options | {"epochs": 2}
        )
    assert later.history[-1]["learning_rate"] == 0.5


def test_a_keras_model_runs_its_own_step_on_one_worker(here, train, valid):
    keras = pytest.importorskip("keras")

    class Own(keras.Sequential):
        def train_step(self, data):
            return {**super().train_step(data), "seven": 7.0}

    def build(kind=Own):
        model = kind([keras.Input((4,)), *zoo.keras_model().layers])
        model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy")
        return model

    options = {"valid": valid, "epochs": 2, "batch_size": 20}
    own, usual = (lf.fit(it, train, **options) for it in (build, lambda: build(keras.Sequential)))
    np.testing.assert_allclose(zoo.flat(own.model), zoo.flat(usual.model), atol=1e-5)
    np.testing.assert_allclose(
        *(zoo.scores(it, "loss", "val_loss") for it in (own, usual)), atol=1e-5
    )
    assert own.history[0]["seven"] == 7
    with pytest.raises(lf.InputError, match="train_step of its own"):
        lf.fit(build, train, accumulate=2, **options)


@pytest.mark.parametrize("backend", ["torch", "jax", "tensorflow"])
def test_keras_trains_in_mixed_float16(train, backend):
    pytest.importorskip(backend)
    driver = os.getpid()
    types = []

    def build():
        model = zoo.keras_model(backend, driver)
        types.append(model.layers[0].compute_dtype)
        assert types[1:] in ([], ["float16"])  # a worker builds it a second time, to train it
        return model

    history = lf.fit(build, train, epochs=3, batch_size=20, precision="float16").history
    assert history[-1]["loss"] < 0.8 * history[0]["loss"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_a_gpu_trains_and_predicts_as_the_cpu_does(here, train, plain):
    def loss(model, batch):
        assert batch["x"].is_cuda
        return zoo.torch_loss(model, batch)

    result = lf.fit(fixed_model, train, steps=6, **OPTIONS | {"loss": loss})
    np.testing.assert_allclose(zoo.flat(result.model), plain, atol=1e-4)
    on_gpu, on_cpu = (lf.predict(result, train, device=it) for it in (None, "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-4)
    assert not result.model[0].weight.is_cuda

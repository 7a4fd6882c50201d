"""With the label as the only option, a small network learns the census income data."""

import pytest

import leanfeed as lf

pytestmark = pytest.mark.filterwarnings("ignore::leanfeed.DataWarning")
EPOCHS = 2


@pytest.fixture(scope="module", params=["as they come", "sorted by label"])
def sides(request, real_data, tmp_path_factory):
    source = real_data / "shifu" / "income-estimation" / "DataSet1"
    if request.param == "sorted by label":
        lines = (source / "part-00000").read_text().splitlines()
        lines.sort(key=lambda line: line.rpartition("|")[2])
        header = (source / ".pig_header").read_text()
        source = tmp_path_factory.mktemp("sorted")
        (source / ".pig_header").write_text(header)
        (source / "part-00000").write_text("\n".join(lines))
    train, valid = lf.pack(source, label="Target").split(0.8, 0.2)
    encode = lf.Encoder().fit(train)
    return train.map(encode), valid.map(encode), len(encode.names)


@pytest.mark.framework
def test_through_keras(sides):
    keras = pytest.importorskip("keras")
    train, valid, width = sides
    keras.utils.set_random_seed(0)
    layers = [
        keras.Input((width,)),
        keras.layers.Dense(32, "relu"),
        keras.layers.Dense(1, "sigmoid"),
    ]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(0.005), "binary_crossentropy", metrics=["accuracy"])
    model.fit(train.batches(256, shuffle=True).keras(), epochs=EPOCHS, verbose=0)
    _, accuracy = model.evaluate(valid.batches(1024, shuffle=False).keras(), verbose=0)
    print(f"accuracy {accuracy:.4f}")
    assert accuracy >= 0.84


@pytest.mark.framework
def test_through_pytorch(sides):
    torch = pytest.importorskip("torch")
    train, valid, width = sides
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Linear(width, 32), nn.ReLU(), nn.Linear(32, 2))
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    batches = train.batches(256, shuffle=True).torch()
    for _ in range(EPOCHS):
        for batch in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["x"]), batch["y"]).backward()
            optimizer.step()
    held_out = valid.batches(1024, shuffle=False).torch()
    right = sum(int((model(it["x"]).argmax(1) == it["y"]).sum()) for it in held_out)
    print(f"accuracy {right / len(valid):.4f}")
    assert right / len(valid) >= 0.84

"""dtrain against PyTorch in double precision: whole runs, gradients over a sweep of shapes, and saved models."""

import numpy as np
import pytest

from files import distance, read_metadata, read_metrics, read_safetensors, write_npy, write_safetensors

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional
torch.set_num_threads(1)

from torch_nets import build, output_shape  # noqa: E402

LOSSES = {
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
    "huber": functional.huber_loss,
    "bce": functional.binary_cross_entropy,
    "xent": functional.cross_entropy,
    "sse": lambda outputs, targets: (outputs - targets).square().sum() / 2 / len(outputs),
}
OPTIMIZERS = {
    "sgd": {"optimizer": "sgd", "lr": 0.2},
    "momentum": {"optimizer": "sgd", "lr": 0.1, "momentum": 0.9, "weight_decay": 0.02},
    "adamw": {"optimizer": "adamw", "lr": 0.01, "weight_decay": 0.1},
}


def train(dtrain, device, model, inputs, targets, **keys):
    """Trains from the model's weights with the rows in order, and returns the saved model's path."""
    folder = dtrain.folder
    dtrain(
        "train",
        train_x=write_npy(folder / "x.npy", inputs),
        train_y=write_npy(folder / "y.npy", targets),
        init=write_safetensors(folder / "start.safetensors", weights_of(model, np.float32)),
        out="run",
        shuffle=False,
        precision="fp32",
        device=device,
        threads=1,
        **keys,
    )
    return folder / "run" / "model.safetensors"


def weights_of(model, dtype=np.float64):
    tensors = model.state_dict().items()
    return {name: tensor.numpy().astype(dtype) for name, tensor in tensors if "num_batches" not in name}


def as_tensor(array):
    tensor = torch.from_numpy(array)
    return tensor.double() if tensor.is_floating_point() else tensor


def train_in_pytorch(model, inputs, targets, *, loss, bunch, epochs, optimizer, weight_decay=0, clip=0, **rates):
    """Returns each step's loss."""
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": weight_decay},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0},
    ]
    stepper = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[optimizer](groups, **rates)
    losses = []
    for x, y in list(zip(as_tensor(inputs).split(bunch), as_tensor(targets).split(bunch))) * epochs:
        stepper.zero_grad()
        value = LOSSES[loss](model(x), y)
        value.backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        stepper.step()
        losses.append(value.item())
    return losses


def assert_same_outputs(dtrain, device, model, saved, inputs):
    """The saved file loads strictly into the PyTorch model, which then predicts what dtrain does."""
    model.load_state_dict(pytest.importorskip("safetensors.torch").load_file(saved), strict=True)
    dtrain("predict", saved, "x.npy", "outputs.npy", device=device, threads=1)
    want = model.eval()(as_tensor(inputs)).detach().numpy()
    assert distance({"y": np.load(dtrain.folder / "outputs.npy")}, {"y": want}) < 1e-5


def problem(loss, net, shape):
    """75 rows: four bunches of 16 and a short one, so that four epochs are 20 steps. The net has 7 outputs."""
    torch.manual_seed(1)
    random = np.random.default_rng(1)
    inputs = random.standard_normal((75, *shape), np.float32)
    targets = random.integers(7, size=75) if loss == "xent" else random.random((75, 7), np.float32)
    if loss == "huber":
        targets = 4 * targets - 2  # about half of the errors lie beyond delta, on either side
    return build(net, shape).double(), inputs, targets


def assert_same_run(dtrain, device, loss, net="dense:33 tanh dense:17 relu dense:7", shape=(21,), **keys):
    """Returns the PyTorch model, the saved model's path and the inputs."""
    if loss in ("bce", "sse"):
        net += " sigmoid"
    model, inputs, targets = problem(loss, net, shape)
    keys |= {"loss": loss, "bunch": 16, "epochs": 4}
    start = weights_of(model)
    saved = train(dtrain, device, model, inputs, targets, net=net, log_every=1, **keys)
    losses = train_in_pytorch(model, inputs, targets, **keys)
    assert len(losses) == 20
    assert distance(start, weights_of(model)) > 1e-2, "the steps are too small to tell anything"
    assert distance(saved, weights_of(model)) < 1e-4
    steps = read_metrics(saved.parent, "step")
    np.testing.assert_allclose([step["train_loss"] for step in steps], losses, rtol=1e-4)
    return model, saved, inputs


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_twenty_steps(dtrain, device, optimizer, loss):
    assert_same_run(dtrain, device, loss, **OPTIMIZERS[optimizer])


@pytest.mark.parametrize("optimizer", ["momentum", "adamw"])
def test_twenty_clipped_steps(dtrain, device, optimizer):
    assert_same_run(dtrain, device, "xent", clip=0.3, **OPTIMIZERS[optimizer])


def test_saved_model_loads_into_sequential(dtrain, device):
    net = "dropout:0.1 dense:33 relu dropout:0.5 dense:7"
    _, inputs, targets = problem("xent", net, (21,))
    model = nn.Sequential(nn.Dropout(0.1), nn.Linear(21, 33), nn.ReLU(), nn.Dropout(0.5), nn.Linear(33, 7)).double()
    saved = train(dtrain, device, model, inputs, targets, net=net, bunch=16, epochs=4, lr=0.1)
    assert_same_outputs(dtrain, device, model, saved, inputs)


# ---- Gradients ----


def assert_same_gradients(dtrain, device, net, model, inputs, targets):
    """Tensor by tensor, so that a small one cannot hide behind a large one; and then the same outputs."""
    start = weights_of(model)

    # One step this long leaves the gradient in the weights' change, clear of their own rounding.
    rate = 1024
    saved = train(dtrain, device, model, inputs, targets, net=net, loss="sse", bunch=len(inputs), epochs=1, lr=rate)
    LOSSES["sse"](model(as_tensor(inputs)), as_tensor(targets)).backward()
    stepped = read_safetensors(saved)
    for name, parameter in model.named_parameters():
        gradient = (start[name] - stepped[name]) / rate
        assert distance({name: gradient}, {name: parameter.grad.numpy()}) < 1e-4, f"{name} of {net} on {inputs.shape}"

    # That step saturates the net, so outputs are compared at the start.
    write_safetensors(saved, weights_of(model, np.float32), read_metadata(saved))
    assert_same_outputs(dtrain, device, model, saved, inputs)


def random_window(random, image, is_pool):
    """A window that fits the image and never lies wholly in its padding."""
    size = [int(random.integers(1, min(side, 5) + 1)) for side in image]
    stride = [int(random.choice([1, 1, 2, 3])) for _ in image]
    pad = [int(random.integers(k // 2 + 1 if is_pool else k)) for k in size]
    return "{}x{},stride={}x{},pad={}x{}".format(*size, *stride, *pad)


def random_net(random, shape):
    """One to three rounds of convolution, activation and pool, the last two each left out at times."""
    words = []

    def window(is_pool):
        return random_window(random, output_shape(build(" ".join(words), shape), shape)[1:], is_pool)

    for _ in range(random.integers(1, 4)):
        words.append(f"conv:{random.choice([1, 3, 6, 8, 13, 32, 64])},k={window(is_pool=False)}")
        if name := random.choice(["", "sigmoid", "tanh", "relu"]):
            words.append(name)
        if name := random.choice(["", "avgpool", "maxpool"]):
            words.append(f"{name}:{window(is_pool=True)}")
    return " ".join([*words, "flatten dense:5"])


@pytest.mark.parametrize("seed", range(24))
def test_convolutional_sweep(dtrain, device, seed):
    random = np.random.default_rng(seed)
    rows, shape = int(random.integers(1, 12)), (int(random.choice([1, 2, 3, 5])), *random.integers(9, 30, 2).tolist())
    net = random_net(random, shape)
    inputs, targets = random.standard_normal((rows, *shape), np.float32), random.random((rows, 5), np.float32)
    torch.manual_seed(seed)
    assert_same_gradients(dtrain, device, net, build(net, shape).double(), inputs, targets)


# ---- Layers: a row of NETS for each way in which one can stand ----

FLAT, IMAGE = (21,), (3, 9, 8)
ACTIVATIONS = ["gelu", "silu", "leakyrelu", "leakyrelu:0.3"]
NETS = {
    **{f"{name}-dense": (FLAT, f"{name} dense:33 {name} {name} dense:7 {name}") for name in ACTIVATIONS},
    **{f"{name}-image": (IMAGE, f"conv:6,k=3 {name} avgpool:2 {name} dense:7") for name in ACTIVATIONS},
    "no-bias-dense": (FLAT, "dense:33,bias=false tanh dense:17 tanh dense:7,bias=false"),
    "no-bias-image": (IMAGE, "conv:6,k=3,bias=false tanh conv:5,k=2 tanh dense:7,bias=false"),
    "residual-of-the-input": (FLAT, "residual( dense:33 tanh dense:21 ) tanh dense:7"),
    "residual-last": (FLAT, "dense:12 residual( tanh dense:7 | dense:7,bias=false )"),
    "residual-without-weights": (FLAT, "dense:12 silu residual( tanh ) residual( gelu | sigmoid ) dense:7"),
    "residual-nested": (
        FLAT,
        "dense:12 gelu residual( residual( dense:12 silu ) dense:9 | residual( dense:9 | tanh dense:9 ) ) gelu dense:7",
    ),
    "residual-image": (
        IMAGE,
        "conv:8,k=3,pad=1 relu residual( conv:8,k=3,pad=1,bias=false relu conv:8,k=3,pad=1 ) relu "
        "residual( conv:5,k=3,stride=2,pad=1 silu residual( conv:5,k=1 ) | conv:5,k=1,stride=2 ) avgpool:2 dense:7",
    ),
    "residual-flattening": (IMAGE, "conv:2,k=3 residual( dense:24 tanh | maxpool:2,pad=1x0 flatten ) dense:7"),
    "batchnorm-dense": (FLAT, "batchnorm tanh dense:33,bias=false batchnorm relu dense:7 tanh batchnorm"),
    "batchnorm-flattened": (IMAGE, "batchnorm tanh conv:2,k=3 tanh flatten batchnorm dense:7"),
    "layernorm": (IMAGE, "layernorm conv:6,k=3 layernorm gelu flatten layernorm dense:19 layernorm dense:7"),
    "lrn": (IMAGE, "conv:9,k=3 lrn:4,alpha=2,beta=0.6,k=1.5 conv:6,k=2 scale:30 lrn:3 scale:0.03 dense:7"),
    "dilation-and-groups": (
        IMAGE,
        "conv:6,k=2,dilation=2x1,groups=3 tanh conv:8,k=3,stride=2x1,pad=2,dilation=2,groups=2 tanh "
        "conv:8,k=2,dilation=2 residual( maxpool:global | avgpool:global ) dense:7 scale:-0.5",
    ),
}


@pytest.mark.parametrize("case", NETS)
def test_gradients_of_layers(dtrain, device, case):
    shape, net = NETS[case]
    assert_same_gradients(dtrain, device, net, *problem("sse", net, shape))


@pytest.mark.parametrize("case", NETS)
def test_twenty_steps_of_layers(dtrain, device, case):
    shape, net = NETS[case]
    assert_same_outputs(dtrain, device, *assert_same_run(dtrain, device, "mse", net, shape, **OPTIMIZERS["momentum"]))


# ---- Batchnorm's statistics are the whole bunch's ----

# Its dense layers are wide enough to go by factors.
EVERY_LAYER = (
    "conv:8,k=3,pad=1,bias=false batchnorm silu lrn:3,alpha=0.5 "
    "residual( conv:12,k=3,stride=2,pad=2,dilation=2,bias=false batchnorm gelu "
    "residual( conv:12,k=3,pad=1,groups=4 layernorm tanh ) batchnorm | conv:12,k=1,stride=2,bias=false batchnorm ) "
    "tanh residual( maxpool:global | avgpool:global ) dense:200,bias=false batchnorm tanh "
    "residual( layernorm dense:200 ) dense:7 scale:0.5"
)
RANKS = {"alone": {}, **{name: {"ranks": 3, "exchange": name} for name in ("allreduce", "factors", "sharded")}}


def assert_same_tensors(saved, model, tolerance=1e-5):
    """Each one, running statistics included. One that is still near zero is measured as if it were 0.01."""
    got, want = read_safetensors(saved), weights_of(model)
    assert got.keys() == want.keys()
    for name, values in want.items():
        size = max(np.linalg.norm(values), 0.01 * np.sqrt(values.size))
        assert np.linalg.norm(got[name] - values) < tolerance * size, name


@pytest.mark.usefixtures("brisk_mpirun")
@pytest.mark.parametrize("ranks", RANKS)
def test_every_layer_on_any_ranks_and_resumed(dtrain, device, ranks):
    model, inputs, targets = problem("xent", EVERY_LAYER, IMAGE)
    recipe = {"loss": "xent", "bunch": 16, "optimizer": "sgd", "lr": 0.02, "momentum": 0.9, "weight_decay": 0.02}
    keys = {"net": EVERY_LAYER, **recipe, **RANKS[ranks]}
    start = weights_of(model)
    saved = train(dtrain, device, model, inputs, targets, epochs=4, **keys)
    unbroken = read_safetensors(saved)
    saved.parent.rename(dtrain.folder / "unbroken")
    train(dtrain, device, model, inputs, targets, epochs=1, **keys)
    assert distance(train(dtrain, device, model, inputs, targets, epochs=4, **keys), unbroken) == 0

    assert len(train_in_pytorch(model, inputs, targets, epochs=4, **recipe)) == 20
    assert all(np.abs(start[name] - values).max() > 1e-4 for name, values in weights_of(model).items())
    assert_same_tensors(saved, model)
    assert_same_outputs(dtrain, device, model, saved, inputs)


@pytest.mark.usefixtures("brisk_mpirun")
@pytest.mark.parametrize("ranks", ["alone", "allreduce"])
def test_batchnorm_of_inputs_far_from_zero(dtrain, device, ranks):
    """Sums of squares in float would lose the whole variance. The last bunch leaves one of three ranks no row."""
    net, recipe = "batchnorm conv:4,k=3 tanh dense:7", {"loss": "mse", "bunch": 16, "epochs": 20, **OPTIMIZERS["sgd"]}
    model, inputs, targets = problem("mse", net, IMAGE)
    inputs, targets = inputs[:66] + 3000, targets[:66]
    saved = train(dtrain, device, model, inputs, targets, net=net, **recipe, **RANKS[ranks])
    train_in_pytorch(model, inputs, targets, **recipe)
    np.testing.assert_allclose(read_safetensors(saved)["0.running_var"], model[0].running_var, rtol=1e-4)
    assert_same_tensors(saved, model, tolerance=1e-3)  # a float holds the mean to 1e-4 of the deviation


def test_batchnorm_on_one_value_gives_its_bias_and_keeps_its_statistics(dtrain, device):
    """PyTorch refuses such a bunch. Here it is the last one, and only what comes after the normalising learns."""
    net, recipe = "dense:9,bias=false batchnorm dense:7", {"loss": "mse", "epochs": 1, **OPTIMIZERS["sgd"]}
    model, inputs, targets = problem("mse", net, FLAT)
    saved = train(dtrain, device, model, inputs[:17], targets[:17], net=net, bunch=16, **recipe)
    train_in_pytorch(model, inputs[:16], targets[:16], bunch=16, **recipe)
    model[1].forward = lambda x: model[1].bias.expand_as(x)
    train_in_pytorch(model, inputs[16:17], targets[16:17], bunch=1, **recipe)
    assert_same_tensors(saved, model)
    keys = {"train_x": "x.npy", "train_y": "y.npy", "net": net, "bunch": 1, "device": device, "out": "single"}
    assert "Raise bunch, or use layernorm" in dtrain.refuses("train", **keys)

"""Training on sequences (`frames`), against PyTorch in double precision and from every kind of source."""

import kaldiio
import numpy as np
import pytest

from files import distance, read_metadata, read_metrics, write_npy, write_pfile, write_safetensors
from launcher import ROOT
from speech import hiss, log_power, read_wav, spectra, talk, write_corpus, write_wav

torch = pytest.importorskip("torch")
functional = torch.nn.functional
torch.set_num_threads(1)

from torch_nets import SEQUENCE_LAYERS, build, by_frame  # noqa: E402

pytestmark = pytest.mark.usefixtures("brisk_mpirun")

FRAMES, WIDTH, CLASSES = 12, 9, 4
LENGTHS = [30, 1, 12, 5, 41, 11, 13, 24, 15]  # 17 rows: four bunches of 4, and one that leaves two of three ranks idle
HALVES = "stride=1x2,pad=0x1"
UNET = f"""conv:3,k=2x3,{HALVES},bias=false,causal batchnorm gelu
    residual( conv:4,k=2x3,{HALVES},causal gelu residual( dense:6 gru:5 dense:%d unflatten:4 )
              upconv:3,k=1x3,{HALVES},bias=false batchnorm gelu )
    upconv:1,k=1x3,{HALVES} sigmoid"""
TAGGER = f"conv:3,k=3,pad=1 tanh gru:7 dense:{CLASSES}"  # it looks a frame ahead
RATES = {"lr": 0.1, "momentum": 0.9}
RUN = {**RATES, "bunch": 4, "epochs": 4, "shuffle": False, "log_every": 1, "precision": "fp32", "threads": 1}

RANDOM = np.random.default_rng(0)
INPUTS = [RANDOM.standard_normal((length, WIDTH), np.float32) for length in LENGTHS]
VALUES = [RANDOM.random((length, WIDTH), np.float32) for length in LENGTHS]
LABELS = [RANDOM.integers(CLASSES, size=length, dtype=np.int32) for length in LENGTHS]


def start_model(dtrain, net, width):
    torch.manual_seed(1)
    model = build(net, (1, FRAMES, width), SEQUENCE_LAYERS)
    write_safetensors(dtrain.folder / "start.safetensors", weights_of(model))
    return model.double()


def weights_of(model):
    return {name: tensor.numpy().copy() for name, tensor in model.state_dict().items() if "num_batches" not in name}


def cut(sentences):
    return [sentence[first : first + FRAMES] for sentence in sentences for first in range(0, len(sentence), FRAMES)]


def live_outputs(model, rows, frames=FRAMES):
    padded = np.stack([np.pad(row, ((0, frames - len(row)), (0, 0))) for row in rows])
    outputs = by_frame(model(torch.from_numpy(padded).double()[:, None]))
    return torch.cat([output[: len(row)] for output, row in zip(outputs, rows, strict=True)])


def joined(rows):
    tensor = torch.from_numpy(np.concatenate(rows))
    return tensor.double() if tensor.is_floating_point() else tensor.long()


def assert_same_run(run, model, loss, inputs, targets):
    start, losses = weights_of(model), []
    stepper = torch.optim.SGD(model.parameters(), **RATES)
    for first in list(range(0, len(inputs), 4)) * 4:
        stepper.zero_grad()
        value = loss(live_outputs(model, inputs[first : first + 4]), joined(targets[first : first + 4]))
        value.backward()
        stepper.step()
        losses.append(value.item())
    assert len(losses) == 20
    assert distance(start, weights_of(model)) > 1e-2, "the steps are too small to tell anything"
    assert distance(run / "model.safetensors", weights_of(model)) < 1e-5
    np.testing.assert_allclose([line["train_loss"] for line in read_metrics(run, "step")], losses, rtol=1e-5)


def on_ranks(ranks, **keys):
    return {"ranks": ranks, "comm": "mpi", **keys} if ranks > 1 else {}


@pytest.mark.parametrize(
    ("ranks", "exchange", "cache"),
    [(1, None, None), (3, "allreduce", "6K"), (3, "factors", None), (3, "sharded", None)],
)
def test_a_unet_on_pfiles_matches_pytorch(dtrain, tmp_path, device, ranks, exchange, cache):
    model = start_model(dtrain, UNET % 12, WIDTH)
    x, y = write_pfile(tmp_path / "x.pfile", INPUTS), write_pfile(tmp_path / "y.pfile", VALUES)
    keys = {**RUN, **on_ranks(ranks, exchange=exchange, validate="all"), "cache": cache, "device": device}
    log = dtrain(
        net=UNET % 12, frames=FRAMES, init="start.safetensors", train_x=x, train_y=y, valid_x=x, valid_y=y, **keys
    )
    assert ("streamed" in log.stderr) == bool(cache)
    run = tmp_path / "runs/run"
    assert_same_run(run, model, functional.mse_loss, cut(INPUTS), cut(VALUES))
    valid_loss = functional.mse_loss(live_outputs(model.eval(), cut(INPUTS)), joined(VALUES))
    assert read_metrics(run)[-1]["valid_loss"] == pytest.approx(valid_loss.item(), rel=1e-5)
    assert read_metadata(run / "model.safetensors")["frames"] == str(FRAMES)
    if ranks > 1:
        return

    # A causal net takes a long sentence in pieces, and carries its state from one to the next.
    sentences = [INPUTS[3], RANDOM.standard_normal((600, WIDTH), np.float32), INPUTS[0]]
    dtrain(
        "predict", run / "model.safetensors", write_pfile(tmp_path / "long.pfile", sentences), "y.npy", device=device
    )
    wanted = torch.cat([live_outputs(model, [sentence], len(sentence)) for sentence in sentences])
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), wanted.detach(), atol=1e-4)


@pytest.mark.parametrize(("source", "ranks"), [("kaldi", 1), ("npy", 3)])
def test_a_tagger_matches_pytorch(dtrain, tmp_path, device, source, ranks):
    model = start_model(dtrain, TAGGER, WIDTH)
    for side, sentences in ("x", INPUTS), ("y", LABELS):
        kaldiio.save_ark(str(tmp_path / f"{side}.ark"), {f"u{i}": values for i, values in enumerate(sentences)})
        for i, values in enumerate(sentences):
            write_npy(tmp_path / f"{side}{i}.npy", values)
    x, y = ("x.ark", "y.ark") if source == "kaldi" else ("x?.npy", "y?.npy")
    keys = {**RUN, **on_ranks(ranks, validate="all"), "valid_x": x, "valid_y": y, "device": device}
    dtrain(net=TAGGER, frames=FRAMES, init="start.safetensors", train_x=x, train_y=y, **keys)
    assert_same_run(tmp_path / "runs/run", model, functional.cross_entropy, cut(INPUTS), cut(LABELS))

    def error(rows):
        outputs = torch.cat([live_outputs(model, [row], len(row)) for row in rows])
        return (outputs.argmax(1) != joined(LABELS)).double().mean().item()

    assert read_metrics(tmp_path / "runs/run")[-1]["valid_error"] == pytest.approx(error(cut(INPUTS)))
    scores = dtrain("eval", "runs/run/model.safetensors", x=x, y=y, device=device).json()
    assert (scores["rows"], scores["error"]) == (sum(LENGTHS), pytest.approx(error(INPUTS)))


def test_an_array_of_sentences_is_its_sentences_files(dtrain, tmp_path):
    sides = {
        "x": RANDOM.standard_normal((40, 19, WIDTH), np.float32),
        "y": RANDOM.integers(3, size=(40, 19), dtype=np.int32),
    }
    for side, array in sides.items():
        write_npy(tmp_path / f"{side}.npy", array)
        kaldiio.save_ark(str(tmp_path / f"{side}.ark"), {f"u{i:02}": values for i, values in enumerate(array)})
    keys = {"net": "gru:4 dense:3", "frames": 8, "bunch": 4, "epochs": 2, "valid_split": 0.2, "device": "cpu"}
    for cache in "1M", "12K":
        for kind in "npy", "ark":
            dtrain(**keys, train_x=f"x.{kind}", train_y=f"y.{kind}", cache=cache, out=kind, overwrite=True)
            dtrain("predict", f"{kind}/model.safetensors", f"x.{kind}", f"from-{kind}.npy", overwrite=True)
        np.testing.assert_array_equal(np.load(tmp_path / "from-npy.npy"), np.load(tmp_path / "from-ark.npy"))


def test_a_stack_of_grus_converts(dtrain, tmp_path):
    def convert(module, net, **keys):
        write_safetensors(
            tmp_path / "torch.safetensors",
            {f"rnn.{name}": values.numpy() for name, values in module.state_dict().items()},
        )
        return dtrain("convert", "torch.safetensors", "m.safetensors", net=net, input_shape=4, frames=5, **keys)

    stack, x = torch.nn.GRU(4, 4, 2), torch.randn(9, 4)
    assert "weight_ih_l1" in convert(stack, "gru:4", expect=2).stderr
    assert "bidirectional" in convert(torch.nn.GRU(4, 4, bidirectional=True), "gru:4", expect=2).stderr
    assert "warning" not in convert(stack, "gru:4 gru:4").stderr
    dtrain("predict", "m.safetensors", write_npy(tmp_path / "x.npy", x.numpy()), "y.npy", device="cpu")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), stack(x)[0].detach(), atol=1e-6)


def test_fine_tuning_keeps_the_compressed_loss_and_names_any_other_that_it_drops(dtrain, tmp_path):
    keys = {**write_corpus(tmp_path, talks=2), "mixtures": 1, "epochs": 1, "device": "cpu"}
    for loss in "compressed", "huber":
        dtrain(**keys, net="gru:2 dense:129 sigmoid", frames=8, loss=loss, out=loss)
        log = dtrain(**keys, init=f"{loss}/model.safetensors", out="tuned", overwrite=True).stderr
        kept = read_metadata(tmp_path / "tuned/model.safetensors")["loss"]
        assert (kept, "the loss huber" in log) == (("mse", True) if loss == "huber" else (loss, False))


def compressed_loss(mask, targets):
    clean, noisy, cosine = targets.unbind(1)
    a, b = (mask * noisy + 1e-6) ** 0.3, (clean + 1e-6) ** 0.3
    return ((a - b) ** 2 + 0.6 * a * b * (1 - cosine)).mean()


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_compressed_loss_on_pairs_matches_pytorch(dtrain, tmp_path, device, ranks):
    inputs, targets = [], []
    for i, frames in enumerate([24, 7, 36, 12, 9, 60, 48]):  # each is a short sequence, or several whole ones
        seconds = (frames + 1.5) * 0.016
        speech = talk(i, seconds, 8000) + 0.1 * hiss(20 + i, seconds, 8000)
        clean, noisy = (
            spectra(read_wav(write_wav(tmp_path / side / f"{i}.wav", samples, 8000)), 8000)
            for side, samples in (("clean", speech), ("noisy", speech + hiss(i, seconds, 8000)))
        )
        for s, y in zip(cut([clean]), cut([noisy]), strict=True):
            rms = np.sqrt(np.mean(np.abs(s) ** 2))
            inputs.append(0.1 * log_power(y))
            targets.append(np.stack([np.abs(s) / rms, np.abs(y) / rms, np.cos(np.angle(s) - np.angle(y))], 1))
    model = start_model(dtrain, UNET % 132, 129)
    keys = {**RUN, **on_ranks(ranks), "device": device, "rate": 8000, "augment": False, "valid_split": 0}
    keys |= {"normalize": "none", "input_scale": 0.1, "init": "start.safetensors"}
    dtrain(net=UNET % 132, frames=FRAMES, loss="compressed", clean="clean", noisy="noisy", **keys)
    assert_same_run(tmp_path / "runs/run", model, compressed_loss, inputs, targets)


def assert_resumes_exactly(dtrain, **keys):
    dtrain(**keys, out="whole")
    dtrain(**keys, out="parts", time_limit="0.001s", expect=75)
    dtrain(**keys, out="parts")
    for name in "model.safetensors", "best.safetensors":
        assert (dtrain.folder / "parts" / name).read_bytes() == (dtrain.folder / "whole" / name).read_bytes()


@pytest.mark.parametrize("cache", [None, "20K"])
def test_shuffled_sequences_resume_exactly(dtrain, tmp_path, device, cache):
    write_npy(tmp_path / "x.npy", np.concatenate(INPUTS * 7))
    write_npy(tmp_path / "y.npy", np.concatenate(VALUES * 7))
    keys = {**RUN, "shuffle": True, "train_x": "x.npy", "train_y": "y.npy", "valid_split": 0.2, "device": device}
    assert_resumes_exactly(dtrain, **keys, net=UNET % 12, frames=FRAMES, cache=cache)
    assert read_metrics(tmp_path / "whole")[0]["step"] == 18  # of 89 sequences, 18 are held out and none is cut short


def test_mixed_sequences_resume_exactly_and_are_the_same_on_any_ranks(dtrain, tmp_path, device):
    keys = {**write_corpus(tmp_path, talks=3), **RUN, "shuffle": True, "epochs": 2, "device": device}
    keys |= {"net": "dense:8 gru:8 dense:129 sigmoid", "frames": 100, "loss": "compressed", "mixtures": 7}
    assert_resumes_exactly(dtrain, **keys)
    assert "stream" in dtrain(**keys, **on_ranks(3, validate="all"), cache="1M", out="three").stderr
    assert distance(tmp_path / "three/model.safetensors", tmp_path / "whole/model.safetensors") < 1e-5
    losses = [read_metrics(tmp_path / run)[-1]["valid_loss"] for run in ("whole", "three")]
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)


def test_the_recipe_runs_on_brief_recordings(dtrain, tmp_path, device):
    corpus = write_corpus(tmp_path, rate=16000, talks=2)
    write_wav(tmp_path / "clean/a.wav", talk(9, 1))
    write_wav(tmp_path / "noisy/a.wav", talk(9, 1) + hiss(9, 1))
    keys = {"valid_clean": "clean", "valid_noisy": "noisy", "epochs": 1, "mixtures": 1, "bunch": 2, "device": device}
    dtrain(ROOT / "examples/speech-realtime.ini", **corpus, **keys, out="run")
    (line,) = read_metrics(tmp_path / "run")
    dtrain("enhance", "run/best.safetensors", "noisy", "enhanced", device=device)
    assert 0 < line["valid_loss"] < 1
    assert line["valid_si_sdr"] == pytest.approx(dtrain("score", "clean", "enhanced").json()["si_sdr"], abs=0.01)

    # Its own model is a start for pairs, and brings its net and `frames`.
    dtrain(init="run/best.safetensors", clean="clean", noisy="noisy", loss="compressed", lr=0, **keys, out="pairs")
    assert read_metadata(tmp_path / "pairs/model.safetensors")["frames"] == "188"
    x = write_npy(tmp_path / "x.npy", np.ones((3, 257), np.float32))
    assert "loss=mse" in dtrain.refuses("eval", "run/best.safetensors", x=x, y=x)


def test_keys_that_do_not_go_with_sequences_are_refused(dtrain, tmp_path):
    x, y = write_pfile(tmp_path / "x.pfile", INPUTS), write_pfile(tmp_path / "y.pfile", VALUES)
    keys = {"net": f"dense:{WIDTH} sigmoid", "frames": FRAMES, "train_x": x, "train_y": y}
    images = write_npy(tmp_path / "images.npy", np.zeros((sum(LENGTHS), 3, FRAMES, WIDTH), np.float32))
    for change, words in [
        ({"context": 3}, "context is for rows with one target"),
        ({"noise_aware": True}, "noise_aware is for"),
        ({"stratify": True, "valid_split": 0.5}, "Leave stratify out"),
        ({"loss": "compressed"}, "phases"),
        ({"train_x": images}, "flat frames"),
    ]:
        assert words in dtrain.refuses("train", **{**keys, **change})

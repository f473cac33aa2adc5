"""Training from audio folders."""

import json

import numpy as np
import pytest

from files import distance, read_metadata, read_metrics, read_pfile
from launcher import ROOT
from speech import hiss, read_wav, talk, write_corpus, write_wav

SMALL = {"net": "dense:16 tanh dense:129 sigmoid", "context": 3, "bunch": 100, "epochs": 2, "lr": 0.5, "threads": 1}
LEARNER = {"context": 3, "bunch": 64, "optimizer": "adamw", "lr": 0.003, "schedule": "cosine", "threads": 1}


def score_model(dtrain, tmp_path, model, **keys):
    """On an unheard voice in unheard hiss, which has an SI-SDR of 2.6 dB and a spectral distance of 19 dB."""
    clean = talk(50, 3, 8000)
    write_wav(tmp_path / "noisy.wav", clean + hiss(51, 3, 8000), 8000)
    dtrain("enhance", model, "noisy.wav", "enhanced.wav", overwrite=True, **keys)
    return dtrain("score", write_wav(tmp_path / "clean.wav", clean, 8000), "enhanced.wav").json()


@pytest.mark.parametrize("target", ["mask", "spectrum"])
def test_a_model_learns_to_enhance(dtrain, tmp_path, device, target):
    net = "dense:128 relu dense:129" + " sigmoid" * (target == "mask")
    keys = {**LEARNER, "device": device, "target": target, "noise_aware": target == "mask", "augment": False}
    dtrain("train", **write_corpus(tmp_path, talks=8), **keys, net=net, mixtures=5, epochs=6)
    scores = score_model(dtrain, tmp_path, "runs/run/model.safetensors")
    assert scores["lsd"] < 7
    assert scores["si_sdr"] > 10 or target == "spectrum"  # which is trained on logarithms, not on energy
    for name in "model", "best":
        metadata = read_metadata(tmp_path / "runs" / "run" / f"{name}.safetensors")
        assert (metadata["audio_rate"], metadata["audio_target"]) == ("8000", target)
        assert (1 < float(metadata.get("variance_gain", 1)) < 1.5) == (target == "spectrum")


def test_pairs_train_as_their_pfiles_do(dtrain, tmp_path, device):
    dtrain("prepare", **write_corpus(tmp_path, talks=3), out="made")
    write_wav(tmp_path / "made" / "noisy" / "orphan.wav", talk(1), 8000)
    keys = {**SMALL, "shuffle": False, "norm_file": "made/noisy.norm", "device": device, "precision": "fp32"}
    result = dtrain(
        "train", clean="made/clean", noisy="made/noisy", rate=8000, valid_split=0, augment=False, **keys, out="pairs"
    )
    assert "orphan.wav has no clean recording" in result.stderr
    dtrain("train", train_x="made/noisy.pfile", train_y="made/mask.pfile", **keys, out="pfiles")
    assert distance(*(tmp_path / run / "model.safetensors" for run in ("pairs", "pfiles"))) < 1e-4
    assert "target=mask" in dtrain.refuses("enhance", "pfiles/model.safetensors", "speech", "out")
    got = score_model(dtrain, tmp_path, "pfiles/model.safetensors", target="mask")
    assert got == pytest.approx(score_model(dtrain, tmp_path, "pairs/model.safetensors"), abs=0.01)


def test_mixtures_have_the_levels_that_prepare_writes(dtrain, tmp_path):
    corpus = {**write_corpus(tmp_path, talks=2), "snr": 3, "mixtures": 64}
    dtrain("prepare", **corpus, out="made")
    keys = {**LEARNER, "target": "spectrum", "augment": False, "valid_split": 0, "epochs": 1}
    dtrain("train", **corpus, **keys, net="dense:4 dense:129")
    metadata = read_metadata(tmp_path / "runs" / "run" / "model.safetensors")
    noisy, clean = (np.concatenate(read_pfile(tmp_path / "made" / f"{n}.pfile")).mean() for n in ("noisy", "clean"))
    inputs, targets = (np.mean(json.loads(metadata[f"{side}_mean"])) for side in ("input", "target"))
    assert inputs == pytest.approx(noisy, abs=0.5)  # a mean of 128 random levels
    assert inputs - targets == pytest.approx(noisy - clean, abs=0.05)  # the level cancels, and leaves the SNR


def test_training_is_fresh_and_validation_is_fixed_and_kept_out(dtrain, tmp_path):
    corpus = write_corpus(tmp_path, talks=2)
    keys = {**SMALL, "lr": 1e-30, "epochs": 3, "normalize": "none", "input_scale": 0.01}
    dtrain("train", **corpus, **keys, out="still")
    metrics = read_metrics(tmp_path / "still")
    assert len({line["train_loss"] for line in metrics}) == 3
    assert len({line["valid_loss"] for line in metrics}) == 1

    # Changing one of the two recordings, the one that is kept out, leaves training as it was.
    unchanged = []
    for i in range(2):
        write_wav(tmp_path / "speech" / f"talk{i}.wav", talk(70, 1.5 + 0.7 * i, 8000), 8000)
        dtrain("train", **corpus, **keys, out=f"changed{i}")
        before, metrics = metrics, read_metrics(tmp_path / f"changed{i}")
        unchanged.append([before[2][name] == metrics[2][name] for name in ("train_loss", "valid_loss")])
    assert sorted(unchanged) == [[False, True], [True, False]]


def test_the_rank_count_does_not_matter(dtrain, tmp_path, flavour):
    keys = {**write_corpus(tmp_path), **SMALL, **flavour, "precision": "fp32", "noise_aware": True}
    dtrain("train", **keys, out="one")
    dtrain("train", **keys, ranks=3, validate="all", out="three")
    assert distance(tmp_path / "three" / "model.safetensors", tmp_path / "one" / "model.safetensors") < 1e-5
    losses = [read_metrics(tmp_path / run)[-1]["valid_loss"] for run in ("one", "three")]
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)


@pytest.mark.gpu
def test_the_gpu_trains_as_the_cpu_does(dtrain, tmp_path):
    keys = {**write_corpus(tmp_path), **SMALL, "precision": "fp32"}
    for device in "cpu", "cuda":
        dtrain("train", **keys, device=device, out=device)
    assert distance(tmp_path / "cuda" / "model.safetensors", tmp_path / "cpu" / "model.safetensors") < 1e-4


def test_resuming_is_exact_across_slabs(dtrain, tmp_path, device):
    keys = {**write_corpus(tmp_path, talks=3), "net": "dense:4 tanh dense:129", "target": "spectrum", "device": device}
    keys |= {"mixtures": 440, "bunch": 500, "epochs": 2, "threads": 1}
    dtrain("train", **keys, out="whole")
    assert read_metrics(tmp_path / "whole")[0]["step"] * 500 > 2**17
    dtrain("train", **keys, out="parts", time_limit="0.001s", expect=75)
    dtrain("train", **{**keys, "epochs": 1}, out="parts")
    dtrain("train", **keys, out="parts")
    for name in "model.safetensors", "best.safetensors":
        assert (tmp_path / "parts" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    write_wav(tmp_path / "noise" / "hiss0.wav", hiss(7, 0.4, 8000), 8000)
    assert "data" in dtrain.refuses("train", **{**keys, "epochs": 3}, out="parts")


def test_spectra_beyond_the_cache_stream_to_the_same_result(dtrain, tmp_path, device):
    keys = {**write_corpus(tmp_path), **SMALL, "device": device}
    (tmp_path / "scratch").mkdir()
    assert "stream" not in dtrain("train", **keys, out="resident").stderr
    assert "stream" in dtrain("train", **keys, out="streamed", cache="1M", env={"TMPDIR": "scratch"}).stderr
    models = [(tmp_path / run / "model.safetensors").read_bytes() for run in ("resident", "streamed")]
    assert models[0] == models[1]
    assert not list((tmp_path / "scratch").iterdir())
    assert "TMPDIR" in dtrain("train", **keys, cache="1M", env={"TMPDIR": "missing"}, expect=1).messages[0]


def test_the_recipe_runs_on_one_brief_recording_of_each(dtrain, tmp_path):
    write_wav(tmp_path / "speech" / "a.wav", talk(1, 0.5, 22050), 22050)
    write_wav(tmp_path / "noise" / "a.wav", hiss(1, 0.1))
    dtrain(ROOT / "examples" / "speech.ini", clean="speech", noise="noise", epochs=1, mixtures=2)
    assert 0 < read_metrics(tmp_path / "runs" / "speech")[0]["valid_loss"] < 1
    dtrain("enhance", "runs/speech/model.safetensors", "speech/a.wav", "clean.wav")
    assert len(read_wav(tmp_path / "clean.wav")) == 11025


def test_keys_that_do_not_fit_are_refused(dtrain, tmp_path):
    keys = {**write_corpus(tmp_path, talks=2), **SMALL, "augment": False}
    for change, words in [
        ({"noise": None}, "noise=DIR"),
        ({"clean": None}, "clean=DIR"),
        ({"noisy": "speech"}, "one partner"),
        ({"train_x": "x.npy"}, "train_x"),
        ({"rate": 16000}, "dense:257"),
        ({"target": "spectrum"}, "sigmoid"),
        ({"noise": "nowhere"}, "nowhere"),
    ]:
        assert words in dtrain.refuses("train", **{**keys, **change})

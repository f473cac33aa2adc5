"""Rooms, the level of pairs, and validation on folders of recordings."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from files import distance, read_metadata, read_metrics
from launcher import PROGRAM, ROOT
from speech import hiss, log_power, spectra, talk, write_corpus, write_wav

SMALL = {"net": "dense:16 tanh dense:129 sigmoid", "bunch": 100, "epochs": 1, "lr": 0.5, "threads": 1, "rate": 8000}


def write_pairs(folder, seconds=(1.5, 2, 1)):
    for i, length in enumerate(seconds):
        write_wav(folder / "clean" / f"{i}.wav", talk(30 + i, length, 8000), 8000)
        write_wav(folder / "noisy" / f"{i}.wav", talk(30 + i, length, 8000) + hiss(i, length, 8000), 8000)
    return folder / "clean", folder / "noisy"


def statistic(run, name):
    return np.array(json.loads(read_metadata(run / "model.safetensors")[name]))


def test_pairs_vary_in_level_and_keep_their_ratio(dtrain, tmp_path):
    clean, noisy = write_pairs(tmp_path)
    keys = {**SMALL, "clean": clean, "noisy": noisy, "net": "dense:129", "target": "spectrum", "lr": 0.01}
    for run, change in ("varied", {}), ("recorded", {"pair_level": "recorded"}), ("plain", {"augment": False}):
        dtrain(**keys, **change, out=run)
    varied, recorded = tmp_path / "varied", tmp_path / "recorded"
    assert distance(recorded / "model.safetensors", tmp_path / "plain/model.safetensors") == 0
    # Two draws over 18 dB each have a variance of 54 dB squared, and a feature has 4.34 dB to the unit.
    added = np.mean(statistic(varied, "input_inverse_std") ** -2 - statistic(recorded, "input_inverse_std") ** -2)
    assert added == pytest.approx(54 / 4.34**2, rel=0.3)
    gaps = [statistic(run, "input_mean") - statistic(run, "target_mean") for run in (varied, recorded)]
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-3)


def test_half_the_speech_is_heard_in_a_room(dtrain, tmp_path):
    keys = {**write_corpus(tmp_path, talks=1), **SMALL, "net": "dense:129", "target": "spectrum", "lr": 0.01}
    keys |= {"augment": False, "valid_split": 0}
    dry = soundfile.read(tmp_path / "speech/talk0.wav")[0]
    response = 0.1 * np.random.default_rng(0).normal(size=1500) * np.exp(-np.arange(1500) / 300)
    response[40] = -0.9
    for name, samples in ("room", response), ("silent", np.zeros(99)), ("direct", np.eye(99)[50]):
        (tmp_path / name).mkdir()
        soundfile.write(tmp_path / name / "a.wav", samples, 8000, "FLOAT")
    for name in "room", "direct":
        dtrain(**keys, rir=name, out=f"in-{name}")

    wet = np.convolve(dry, response)[40 : 40 + len(dry)]
    wet *= np.sqrt(np.sum(dry**2) / np.sum(wet**2))
    wanted = log_power(spectra(wet, 8000)).mean(0) - log_power(spectra(dry, 8000)).mean(0)
    got = statistic(tmp_path / "in-room", "target_mean") - statistic(tmp_path / "in-direct", "target_mean")
    share = got @ wanted / (wanted @ wanted)  # of 64 mixtures
    assert 0.3 < share < 0.7
    assert got == pytest.approx(share * wanted, abs=0.01)

    assert "a.wav is silent" in dtrain.refuses("train", **keys, rir="silent")
    assert "has changed" in dtrain.refuses("train", **{**keys, "epochs": 2}, rir="direct", out="in-room")


def test_validation_scores_are_those_of_enhance_and_score(dtrain, tmp_path, device):
    clean, noisy = write_pairs(tmp_path / "valid")
    keys = {**write_corpus(tmp_path, talks=2), **SMALL, "valid_clean": clean, "valid_noisy": noisy, "device": device}
    keys |= {"augment": False, "monitor": "si_sdr", "epochs": 3, "lr": "2.0,2.0,1e6", "precision": "fp32"}
    log = dtrain(**keys, out="run").stderr
    lines = read_metrics(tmp_path / "run")
    best = max(lines, key=lambda line: line["valid_si_sdr"])
    assert (
        best is not lines[-1] and f"highest SI-SDR was {best['valid_si_sdr']:.2f} dB, in epoch {best['epoch']}" in log
    )
    dtrain("enhance", "run/best.safetensors", noisy, "enhanced")
    scores = dtrain("score", clean, "enhanced").json()
    assert (best["valid_stoi"], best["valid_si_sdr"]) == pytest.approx((scores["stoi"], scores["si_sdr"]), abs=2e-3)
    assert f"{best['valid_stoi']:.4g}</td>" in (tmp_path / "run/report.html").read_text()

    write_pairs(tmp_path / "valid", [1])
    assert "valid_clean" in dtrain.refuses("train", **{**keys, "epochs": 4}, out="run")


@pytest.mark.usefixtures("brisk_mpirun")
def test_patience_follows_stoi_on_any_ranks(dtrain, tmp_path):
    clean, noisy = write_pairs(tmp_path / "valid", [1.5])
    keys = {**write_corpus(tmp_path, talks=2), **SMALL, "augment": False, "monitor": "stoi", "device": "cpu"}
    assert "valid_clean" in dtrain.refuses("train", **keys)
    assert "valid_noisy is not set" in dtrain.refuses("train", **keys, valid_clean=clean)
    brief = dict(zip(("valid_clean", "valid_noisy"), write_pairs(tmp_path / "brief", [0.3])))
    assert "0.4 s" in dtrain.refuses("train", **keys, **brief, out="never")
    assert not (tmp_path / "never/recipe.ini").exists()
    keys |= {"valid_clean": clean, "valid_noisy": noisy, "epochs": 9, "lr": "2.0,0.0", "patience": 2}
    dtrain(**keys, out="one")
    dtrain(**keys, out="two", ranks=2, exchange="sharded")
    one, two = ([line["valid_stoi"] for line in read_metrics(tmp_path / run)] for run in ("one", "two"))
    assert len(one) == 3 and two == pytest.approx(one, abs=1e-5)


@pytest.mark.skipif(
    not (shutil.which("sox") and Path("/usr/share/asterisk/sounds/en_US_f_Allison").is_dir()),
    reason="needs sox and asterisk-core-sounds-en-wav",
)
def test_the_demo_enhances_recorded_speech(dtrain):
    demo = [ROOT / "examples/speech-demo.sh", "demo", "epochs=1", "mixtures=1", "device=cpu"]
    result = dtrain.spawn(demo, env={"DTRAIN": PROGRAM}).finish(300)
    assert result.returncode == 0, result.stderr
    noisy, enhanced = (json.loads(line.split(maxsplit=1)[1]) for line in result.stdout.splitlines()[-2:])
    assert enhanced["si_sdr"] > noisy["si_sdr"] + 2

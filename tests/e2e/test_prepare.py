"""dtrain prepare, and through it the features."""

import json

import numpy as np
import pytest

from files import read_pfile
from speech import hiss, log_power, read_wav, snr, spectra, talk, write_corpus, write_wav


def read_list(folder):
    return [json.loads(line) for line in (folder / "mixtures.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("rate", [8000, 16000])
def test_pfiles_hold_the_features_of_the_audio(dtrain, tmp_path, rate):
    dtrain("prepare", **write_corpus(tmp_path, rate, talks=3), out="out", mixtures=2, snr="0:10")
    out = tmp_path / "out"
    mixtures = read_list(out)
    pfiles = {name: read_pfile(out / f"{name}.pfile") for name in ("noisy", "clean", "mask")}
    assert [m["name"] for m in mixtures] == sorted(path.name for path in (out / "noisy").iterdir())
    assert len(mixtures) == len({m["snr"] for m in mixtures}) == len(pfiles["mask"]) == 6
    for i, mixture in enumerate(mixtures):
        clean, noisy = (read_wav(out / side / mixture["name"]) for side in ("clean", "noisy"))
        noise = np.resize(np.roll(read_wav(tmp_path / "noise" / mixture["noise"]), -mixture["offset"]), len(clean))
        assert np.corrcoef(noisy - clean, noise)[0, 1] > 0.999
        assert 0 <= mixture["snr"] <= 10
        assert snr(clean, noisy) == pytest.approx(mixture["snr"], abs=0.01)
        speech, both = spectra(clean, rate), spectra(noisy, rate)
        for name, cells in ("noisy", both), ("clean", speech):
            assert np.abs(pfiles[name][i] - log_power(cells)).max() < 1e-5
        mask = np.abs(speech) / np.hypot(np.abs(speech), np.abs(both - speech))
        assert np.abs(pfiles["mask"][i] - mask).max() < 1e-5

    lines, frames = (out / "noisy.norm").read_text().splitlines(), np.concatenate(pfiles["noisy"]).astype(float)
    bins = frames.shape[1]
    assert lines[0] == lines[bins + 1] == f"vec {bins}"
    assert np.allclose(np.array(lines[1 : bins + 1], float), frames.mean(axis=0), rtol=1e-5)
    assert np.allclose(np.array(lines[bins + 2 :], float), 1 / frames.std(axis=0), rtol=1e-5)


def test_digital_silence_has_the_floor_and_loud_mixtures_do_not_clip(dtrain, tmp_path):
    write_wav(tmp_path / "speech" / "a.wav", np.concatenate([np.zeros(2000), talk(1)]))
    write_wav(tmp_path / "noise" / "a.wav", np.concatenate([np.zeros(200000), hiss(1, 0.05) * 9]))
    dtrain("prepare", clean="speech", noise="noise", out="out", snr=-20, mixtures=4)
    assert np.all(read_pfile(tmp_path / "out" / "clean.pfile")[0][:6] == -50)
    for mixture in read_list(tmp_path / "out"):
        clean, noisy = (read_wav(tmp_path / "out" / side / mixture["name"]) for side in ("clean", "noisy"))
        assert snr(clean, noisy) == pytest.approx(-20, abs=0.02)


def test_bptrain_takes_the_files(dtrain, tmp_path):
    dtrain("prepare", **write_corpus(tmp_path), out="out")
    files = {"fea_file": "out/noisy.pfile", "targ_file": "out/mask.pfile", "norm_file": "out/noisy.norm"}
    shapes = {"fea_dim": 129, "fea_context": 3, "targ_offset": 1, "layersizes": "516,16,129", "bunchsize": 32}
    rates = {"lrate": 1, "momentum": 0.5, "weightcost": 0, "traincache": 1000, "init_randem_seed": 1}
    ranges = {"train_sent_range": "0-4", "cv_sent_range": "5-5"}
    dtrain("bptrain", **files, **shapes, **rates, **ranges, outwts_file="a.wts", log_file="a.log")
    assert "CV over. squared error" in (tmp_path / "a.log").read_text()


def test_the_seed_decides_and_nothing_is_replaced_unasked(dtrain, tmp_path):
    corpus, pfile = write_corpus(tmp_path, talks=2), tmp_path / "out" / "noisy.pfile"
    dtrain("prepare", **corpus, out="out")
    first = pfile.read_bytes()
    assert "overwrite=true" in dtrain.refuses("prepare", **corpus, out="out", seed=2)
    dtrain("prepare", **corpus, out="out", seed=2, overwrite=True)
    assert pfile.read_bytes() != first
    dtrain("prepare", **corpus, out="out", overwrite=True)
    assert pfile.read_bytes() == first
    assert "another `out`" in dtrain.refuses("prepare", clean="out/clean", noise="noise", out="out", overwrite=True)
    assert "`noise`" in dtrain.refuses("prepare", clean="speech", out="other")


def test_overwriting_leaves_no_mixture_of_the_older_set(dtrain, tmp_path):
    corpus, out = write_corpus(tmp_path, talks=3), tmp_path / "out"
    dtrain("prepare", **corpus, out="out", mixtures=2)
    (tmp_path / "speech" / "talk0.wav").unlink()
    write_wav(out / "noisy" / "mine.wav", talk(1))
    assert "mine.wav" in dtrain("prepare", **corpus, out="out", mixtures=1, overwrite=True).stderr
    names = ["000000-talk1.wav", "000001-talk2.wav"]
    assert [mixture["name"] for mixture in read_list(out)] == names
    assert sorted(path.name for path in (out / "clean").iterdir()) == names
    assert sorted(path.name for path in (out / "noisy").iterdir()) == [*names, "mine.wav"]


def test_unusable_recordings_are_named_and_counted(dtrain, tmp_path):
    corpus, bad = write_corpus(tmp_path, talks=2), tmp_path / "speech" / "bad"
    write_wav(bad / "silent.wav", np.full(8000, 0.01))
    write_wav(bad / "short.wav", hiss(1, 0.02))
    write_wav(bad / "empty.wav", np.zeros(0))
    (bad / "broken.FLAC").write_text("not audio")
    (bad / "gone.wav").symlink_to("nowhere")
    (bad / "transcript.txt").write_text("not audio")
    log = dtrain("prepare", **corpus, out="out").stderr
    for words in (
        "silent.wav is silent",
        "short.wav is too short",
        "empty.wav",
        "broken.FLAC cannot be read",
        "gone.wav",
    ):
        assert words in log
    assert "clean: 2 recordings, 0.1 minutes; 5 left out" in log
    assert "transcript" not in log
    assert "no usable recording" in dtrain.refuses("prepare", clean=bad, noise="noise", out="other")


def test_each_of_a_list_of_ratios_gets_a_folder(dtrain, tmp_path):
    corpus = write_corpus(tmp_path, talks=2)
    dtrain("prepare", **corpus, out="out", snr="-5,2.5,0:10")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"snr-5", "snr2.5", "snr0to10"}
    dtrain("prepare", **corpus, out="alone", snr=2.5)
    for path in (tmp_path / "alone").rglob("*.*"):
        assert path.read_bytes() == (tmp_path / "out/snr2.5" / path.relative_to(tmp_path / "alone")).read_bytes()
    assert read_list(tmp_path / "out/snr-5") == [{**mixture, "snr": -5} for mixture in read_list(tmp_path / "alone")]
    assert "twice" in dtrain.refuses("prepare", **corpus, out="out", snr="1,1")
    assert "snr2.5" in dtrain.refuses("prepare", **corpus, out="out", snr="1,2.5")
    assert not (tmp_path / "out/snr1").exists()

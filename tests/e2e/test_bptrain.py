"""dtrain bptrain against real BPtrain builds, against its rules in NumPy, and against its ten faults."""

import os
import re

import numpy as np
import pytest

from bptrain_rules import Trainer, largest_difference, read_wts
from files import read_metrics, read_pfile, write_pfile, write_sparse_pfile
from launcher import PROGRAM, ROOT
from usage import measure

BUILDS = ["original", "2016", "2017", "2017-cv-dropout", "2019"]
ORIGINAL_WITH_ITS_SIGMOID = 31.6562


def squared_error(log):
    return float(re.search(r"^CV over\. squared error: (\S+)$", log.read_text(), re.MULTILINE)[1])


# ---- Real builds ----


def recorded(test_data, tmp_path, name):
    """The keys of a recorded run, whose files are linked into the test's folder."""
    for path in (test_data / "bptrain").iterdir():
        (tmp_path / path.name).symlink_to(path)
    keys = dict(word.split("=") for word in (tmp_path / f"{name}.args").read_text().split())
    return {**keys, "outwts_file": "out.wts", "log_file": "out.log"}


def check_recorded(tmp_path, name, weights, figure):
    assert largest_difference(weights, read_wts(tmp_path / f"{name}.wts")) < 1e-5
    expected = ORIGINAL_WITH_ITS_SIGMOID if name == "original" else squared_error(tmp_path / f"{name}.log")
    assert figure == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("ranks", [None, 2, 3])
@pytest.mark.parametrize("name", BUILDS)
def test_a_real_build_is_reproduced(dtrain, tmp_path, test_data, device, name, ranks):
    dtrain("bptrain", **recorded(test_data, tmp_path, name), device=device, threads=1, ranks=ranks)
    check_recorded(tmp_path, name, read_wts(tmp_path / "out.wts"), squared_error(tmp_path / "out.log"))


@pytest.mark.parametrize("name", BUILDS)
def test_the_rules_in_numpy_reproduce_it_too(tmp_path, test_data, name):
    epoch = Trainer(tmp_path, recorded(test_data, tmp_path, name)).run()
    check_recorded(tmp_path, name, epoch.weights, epoch.squared_error)


@pytest.mark.parametrize("name", ["2016", "2017-cv-dropout", "2019"])
def test_the_log_has_the_same_lines(dtrain, tmp_path, test_data, name):
    dtrain("bptrain", **recorded(test_data, tmp_path, name), device="cpu", threads=1)
    ours, theirs = ((tmp_path / f"{log}.log").read_text().splitlines() for log in ("out", name))
    # The 2019 build prints rubbish for the drop rates.
    varying = ("outwts_file", "log_file", "Total cost time", "visible_omit", "hid_omit")
    for line, expected in zip(ours, theirs, strict=True):
        label, _, value = line.partition(":")
        assert label == expected.partition(":")[0]
        if label.startswith("CV over"):
            assert float(value) == pytest.approx(float(expected.partition(":")[2]), rel=1e-4)
        elif label not in varying:
            assert line == expected


@pytest.mark.parametrize("name", BUILDS)
def test_converted_weights_give_the_same_figure_through_eval(dtrain, tmp_path, test_data, name):
    keys = recorded(test_data, tmp_path, name)
    model_keys = "variant norm_file fea_dim fea_context targ_offset layersizes dropoutflag visible_omit hid_omit"
    dtrain("convert", f"{name}.wts", "net.safetensors", **{key: keys[key] for key in model_keys.split()})
    for side, key in (("x", "fea_file"), ("y", "targ_file")):
        write_pfile(tmp_path / f"{side}.pfile", read_pfile(tmp_path / keys[key])[13:])
    loss = dtrain("eval", "net.safetensors", x="x.pfile", y="y.pfile", device="cpu").json()["loss"]
    check_recorded(tmp_path, name, read_wts(tmp_path / f"{name}.wts"), loss)


# ---- Other nets and data ----


def write_norm(path, mean, scale):
    path.write_text("".join(f"vec {len(part)}\n" + "".join(f"{value}\n" for value in part) for part in (mean, scale)))


def job(folder, lengths=(40, 25, 61, 33, 30), *, width=6, outputs=4, hidden=(9, 5), **keys):
    """Writes random data, and gives keys that train on all its sentences but the last and validate on the last two."""
    random = np.random.default_rng(len(lengths))
    write_pfile(folder / "x.pfile", [random.normal(2, 3, (length, width)) for length in lengths])
    write_pfile(folder / "y.pfile", [random.random((length, outputs)) for length in lengths])
    write_norm(folder / "x.norm", random.normal(2, 0.1, width), random.uniform(0.2, 0.4, width))
    keys = {"variant": "original", "fea_context": 3, "targ_offset": 1, **keys}
    inputs = width * (keys["fea_context"] + (keys["variant"] != "2019"))
    return {
        "fea_file": "x.pfile",
        "targ_file": "y.pfile",
        "norm_file": "x.norm",
        "outwts_file": "out.wts",
        "log_file": "out.log",
        "fea_dim": width,
        "layersizes": ",".join(map(str, (inputs, *hidden, outputs))),
        "train_sent_range": f"0-{len(lengths) - 2}",
        "cv_sent_range": f"{len(lengths) - 2}-{len(lengths) - 1}",
        "bunchsize": 8,
        "traincache": 50,
        "lrate": 0.7,
        "momentum": 0.6,
        "weightcost": 0.001,
        "init_randem_seed": 11,
        "device": "cpu",
        "threads": 1,
        **keys,
    }


def check_against_rules(dtrain, keys, **launch):
    expected = Trainer(dtrain.folder, keys).run()
    result = dtrain("bptrain", **{**keys, **launch})
    assert largest_difference(read_wts(dtrain.folder / "out.wts"), expected.weights) < 1e-5
    log = dtrain.folder / "out.log"
    assert squared_error(log) == pytest.approx(expected.squared_error, rel=1e-4)
    assert [int(size) for size in re.findall(r"containing (\d+)", log.read_text())] == expected.chunk_sizes
    return result


CASES = {
    "2016": {"variant": "2016", "init_randem_seed": 2**31 - 1},
    "2017, deep": {"variant": "2017", "hidden": (7, 33, 5, 8), "lrate": 0.2, "init_randem_seed": -3},
    "2019, targets wider than a frame": {"variant": "2019", "outputs": 15, "lrate": 0.1},
    "2019, absolute error": {"variant": "2019", "lrate": 0.1, "MLflag": 0, "shapefactor": 1},
    "2019, a power of 1.5": {"variant": "2019", "lrate": 0.1, "shapefactor": 1.5},
    "2019, a power of 3": {"variant": "2019", "lrate": 0.1, "shapefactor": 3},
    "2019, likelihood": {"variant": "2019", "lrate": 0.02, "MLflag": 1},
    "2019, likelihood with a power of 1.5": {"variant": "2019", "lrate": 0.02, "MLflag": 1, "shapefactor": 1.5},
    "a power that only 2019 reads": {"shapefactor": 1},
    "no hidden layer, one output": {"hidden": (), "outputs": 1},
    "other ranges": {"init_randem_weight_min": -0.5, "init_randem_bias_min": 0.2, "init_randem_bias_max": 0.3},
    "an even window, the target last": {"fea_context": 10, "targ_offset": 9},
    "one frame a window": {"fea_context": 1, "targ_offset": 0, "traincache": 16},
    "sentences shorter than the window": {"lengths": (3, 30, 6, 7, 1, 44, 2, 20), "fea_context": 7},
    "a chunk ends with a sentence": {"lengths": (52, 30, 24, 40, 20)},
    "a rest shorter than the window": {"lengths": (54, 30, 40, 20)},
    "many chunks in a sentence": {"lengths": (300, 90, 90), "traincache": 17},
    "a last chunk shorter than a bunch": {"lengths": (52, 52, 5, 9)},
    "one chunk": {"traincache": 1000},
    "bunches of one": {"bunchsize": 1, "lrate": 0.02},
}


@pytest.mark.parametrize("case", CASES)
def test_the_rules_hold(dtrain, tmp_path, device, case):
    check_against_rules(dtrain, job(tmp_path, **CASES[case], device=device))


@pytest.mark.parametrize(("lengths", "seed"), [((52, 52, 52, 9), 1), ((52, 52, 54, 9), 2), ((52, 52, 52, 2, 9), 5)])
def test_rows_that_fill_their_chunks_exactly_leave_an_empty_one_to_shuffle(dtrain, tmp_path, device, lengths, seed):
    check_against_rules(dtrain, job(tmp_path, lengths, cv_sent_range="0-0", init_randem_seed=seed, device=device))
    log = (tmp_path / "out.log").read_text()
    assert "Training sentences have 4 chunks, 150 samples." in log
    assert "of 4 containing 0 samples." in log
    assert "CV sentences have 2 chunks, 50 samples." in log


def test_ranks_share_a_bunch_smaller_than_their_count_and_validation(dtrain, tmp_path, flavour):
    check_against_rules(dtrain, job(tmp_path, bunchsize=2, lrate=0.1), ranks=3, validate="all", **flavour)


def test_weights_convert_with_the_whole_line_that_trained_them(dtrain, tmp_path):
    keys = job(tmp_path, variant="2019", lrate=0.1, traincache=999, numlayers=4, gpu_used=0, MLflag=0, shapefactor=2)
    dtrain("bptrain", **keys)
    dtrain("convert", "out.wts", "net.safetensors", **keys)
    score = dtrain("eval", "net.safetensors", x="x.pfile", y="y.pfile", range="3-4", device="cpu").json()
    assert score["loss"] == pytest.approx(squared_error(tmp_path / "out.log"), rel=1e-5)
    assert "hid_omit" in dtrain.refuses("convert", "out.wts", "other.safetensors", **keys, hid_omitt=0.2)


@pytest.mark.parametrize(("variant", "spare"), [("2019", {"MLflag": 0}), ("2019", {"MLflag": 1}), ("original", {})])
def test_a_line_without_a_variant_converts_as_it_trains(dtrain, tmp_path, variant, spare):
    keys = job(tmp_path, variant=variant, lrate=0.1)
    dtrain("bptrain", **keys)
    dtrain("convert", "out.wts", "named.safetensors", **keys)
    line = {**keys, "variant": None, "shapefactor": 1, **spare}
    log = dtrain("convert", "out.wts", "implied.safetensors", "hid_omit=", **line).stderr
    assert (tmp_path / "implied.safetensors").read_bytes() == (tmp_path / "named.safetensors").read_bytes()
    assert ("variant=original" in log) == (variant == "original")


def test_a_bare_format_needs_no_more_keys_for_naming_the_variant(dtrain, tmp_path):
    keys = job(tmp_path)
    dtrain("bptrain", **keys)
    dtrain("convert", "out.wts", "flat.bin", variant="original")
    dtrain("convert", "flat.bin", "back.wts", variant="original", layersizes=keys["layersizes"])
    assert (tmp_path / "back.wts").read_bytes() == (tmp_path / "out.wts").read_bytes()


@pytest.mark.parametrize("link", ["BPtrain", "BPtrain_Sigmoid"])
def test_a_link_named_bptrain_takes_spare_repeated_and_empty_keys(dtrain, tmp_path, link):
    keys = job(tmp_path)
    (tmp_path / link).symlink_to(PROGRAM)
    result = dtrain("lrate=9", "colour=red", "initwts_file=", **keys, program=tmp_path / link)
    assert "colour" in result.stderr
    assert "variant original" in result.stderr
    assert "effective learning rate 0.175," in result.stderr
    assert largest_difference(read_wts(tmp_path / "out.wts"), Trainer(tmp_path, keys).run().weights) < 1e-5


def test_mlflag_chooses_2019_and_is_refused_elsewhere(dtrain, tmp_path):
    keys = job(tmp_path, variant="2019", lrate=0.1)
    check_against_rules(dtrain, keys, variant=None, MLflag=0)
    assert "MLflag=3" in dtrain.refuses("bptrain", **keys, MLflag=3)
    assert "variant=2019" in dtrain.refuses("bptrain", **keys | {"variant": "2017"}, MLflag=1)
    assert "shapefactor=-1" in dtrain.refuses("bptrain", **keys, shapefactor=-1)


def test_ranks_train_a_power_of_the_error(dtrain, tmp_path, flavour):
    check_against_rules(dtrain, job(tmp_path, variant="2019", lrate=0.1, shapefactor=1), ranks=2, **flavour)


def test_the_likelihoods_scales_are_of_the_whole_bunch(dtrain, tmp_path, flavour):
    check_against_rules(dtrain, job(tmp_path, variant="2019", lrate=0.02, MLflag=1, shapefactor=3), ranks=3, **flavour)


@pytest.mark.parametrize("likelihood", [0, 1])
def test_an_error_of_zero_has_no_gradient_under_a_power_below_one(dtrain, tmp_path, device, likelihood):
    zeros = {f"init_randem_{part}_{end}": 0 for part in ("weight", "bias") for end in ("min", "max")}
    keys = job(tmp_path, variant="2019", shapefactor=0.5, MLflag=likelihood, device=device, **zeros)
    write_norm(tmp_path / "x.norm", [0] * 6, [1] * 6)
    write_pfile(tmp_path / "y.pfile", [0 * targets for targets in read_pfile(tmp_path / "y.pfile")])
    dtrain("bptrain", **keys)
    assert not any(array.any() for array in read_wts(tmp_path / "out.wts"))


def test_scipy_reads_the_weights(dtrain, tmp_path):
    loadmat = pytest.importorskip("scipy.io").loadmat
    keys = job(tmp_path)
    dtrain("bptrain", **keys)
    matrices, expected = loadmat(tmp_path / "out.wts"), Trainer(tmp_path, keys).run().weights
    np.testing.assert_allclose(matrices["weights23"], expected[2].T, atol=1e-5)
    np.testing.assert_allclose(matrices["bias4"], expected[5][None], atol=1e-5)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"outwts_file": "x.pfile"}, "would replace x.pfile"),
        ({"log_file": "x.norm"}, "would replace x.norm"),
        ({"outwts_file": "missing/out.wts"}, "missing"),
        ({"lrate": None}, "lrate is not set"),
        ({"cv_sent_range": "3-5"}, "has 5 sentences"),
        ({"traincache": 7}, "nothing would be trained"),
    ],
)
def test_a_job_that_cannot_work_is_refused_before_anything_is_written(dtrain, tmp_path, change, words):
    keys = job(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert words in dtrain.refuses("bptrain", **{**keys, **change})
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_ranks_with_other_settings_are_refused(dtrain, tmp_path):
    own_seed = ["sh", "-c", 'exec "$@" init_randem_seed=$OMPI_COMM_WORLD_RANK', "sh"]
    assert "init_randem_seed" in dtrain.refuses("bptrain", **job(tmp_path), ranks=2, wrapper=own_seed)


# ---- Large files ----


def test_sentences_beyond_4_gib_train_as_they_do_alone(dtrain, tmp_path):
    keys = job(tmp_path, width=30, outputs=30)
    expected = Trainer(tmp_path, keys).run()
    for name in ("x.pfile", "y.pfile"):
        write_sparse_pfile(tmp_path / name, 30, [2**27 + 12345], read_pfile(tmp_path / name))
        assert (tmp_path / name).stat().st_size > 2**34
    dtrain("bptrain", **{**keys, "train_sent_range": "1-4", "cv_sent_range": "4-5"})
    assert largest_difference(read_wts(tmp_path / "out.wts"), expected.weights) < 1e-5


@pytest.mark.footprint
def test_memory_stays_near_two_chunks_as_the_files_grow(dtrain, tmp_path):
    keys = job(tmp_path, width=1000, outputs=1, hidden=(), fea_context=1, targ_offset=0, bunchsize=100)
    chunk_rows, peaks = 5000, []
    for sentences, traincache in ((2, 100), (10, chunk_rows), (100, chunk_rows)):
        write_sparse_pfile(tmp_path / "x.pfile", 1000, [1000] * sentences)
        write_sparse_pfile(tmp_path / "y.pfile", 1, [1000] * sentences)
        changes = {"train_sent_range": f"0-{sentences - 1}", "cv_sent_range": "0-0", "traincache": traincache}
        peaks.append(measure(dtrain, "bptrain", **{**keys, **changes, "lrate": 0.001})[0]["memory"])
    assert max(peaks) - peaks[0] < 2.7 * chunk_rows * 4000


# ---- The ten faults ----


def test_fault_1_validation_has_the_output_sigmoid(dtrain, tmp_path):
    """With no weights and no biases, a sigmoid gives a half and its absence gives 0."""
    zeros = {f"init_randem_{part}_{end}": 0 for part in ("weight", "bias") for end in ("min", "max")}
    dtrain("bptrain", **job(tmp_path, lrate=0, fea_context=1, targ_offset=0, traincache=99, **zeros))
    targets = np.concatenate(read_pfile(tmp_path / "y.pfile")[3:])
    assert squared_error(tmp_path / "out.log") == pytest.approx(((targets - 0.5) ** 2).sum(axis=1).mean(), rel=1e-5)


def test_fault_2_several_gpus_train_and_say_how_to_launch(dtrain, tmp_path):
    assert "mpirun -np 4" in check_against_rules(dtrain, job(tmp_path, gpu_used=4)).stderr


def test_fault_3_exit_codes_misspelt_keys_and_numbers(dtrain, tmp_path):
    keys = job(tmp_path)
    assert "momentun" in dtrain("bptrain", **keys, momentun=0.9).stderr
    for key, value in (("lrate", "0,5"), ("bunchsize", "8x"), ("momentum", "1.5"), ("layersizes", "24,,4")):
        assert key in dtrain.refuses("bptrain", **{**keys, key: value})
    before = (tmp_path / "out.wts").read_bytes()
    dtrain("bptrain", **job(tmp_path, variant="2017", lrate=1e20), expect=1)
    assert "not finite" in (tmp_path / "out.log").read_text()
    assert (tmp_path / "out.wts").read_bytes() == before


def test_fault_4_dropout_follows_the_seed(dtrain, tmp_path):
    keys = job(tmp_path, dropoutflag=1, visible_omit=0.1, hid_omit=0.2)

    def weights(**changes):
        dtrain("bptrain", **{**keys, **changes})
        return read_wts(tmp_path / "out.wts")

    first = weights()
    assert largest_difference(weights(), first) == 0
    assert largest_difference(weights(ranks=2), first) < 1e-5
    assert largest_difference(weights(dropoutflag=0), first) > 1e-3


@pytest.mark.parametrize("width", [1, 40, 257])
def test_fault_5_the_noise_estimate_suits_any_width_and_short_pieces(dtrain, tmp_path, device, width):
    lengths = (4, 5, 3, 6, 47, 7, 4, 30, 5, 3)
    check_against_rules(
        dtrain, job(tmp_path, lengths, width=width, traincache=12, bunchsize=4, lrate=0.1, device=device)
    )


def test_fault_6_a_chunk_may_be_huge(dtrain, tmp_path):
    keys = job(tmp_path, (210_000, 9, 9), width=1, outputs=1, hidden=(), traincache=205_000, bunchsize=5000, lrate=900)
    check_against_rules(dtrain, keys)


def test_fault_6_a_chunk_may_end_with_the_file(dtrain, tmp_path):
    check_against_rules(dtrain, job(tmp_path, (52, 22, 32), train_sent_range="0-2"))


def test_fault_7_a_long_validation_sum_keeps_its_small_terms(dtrain, tmp_path):
    """The first row's error is 1e8, after which a float32 sum would drop every other row's 1."""
    zeros = {f"init_randem_{part}_{end}": 0 for part in ("weight", "bias") for end in ("min", "max")}
    lengths = (10, 10, 200_000)
    keys = job(tmp_path, lengths, width=1, outputs=1, variant="2017", fea_context=1, targ_offset=0, lrate=0, **zeros)
    targets = [np.ones((length, 1)) for length in lengths]
    targets[1][0] = 1e4
    write_pfile(tmp_path / "y.pfile", targets)
    dtrain("bptrain", **{**keys, "traincache": 10_000})
    assert squared_error(tmp_path / "out.log") == pytest.approx((1e8 + 200_009) / 200_010, rel=1e-4)


def test_fault_8_the_output_may_be_the_starting_weights(dtrain, tmp_path):
    keys = job(tmp_path)
    dtrain("bptrain", **keys)
    check_against_rules(dtrain, {**keys, "initwts_file": "out.wts"}, ranks=2)


@pytest.mark.parametrize("name", ["out.wts", "x.pfile", "y.pfile", "x.norm"])
def test_fault_8_a_damaged_file_is_refused(dtrain, tmp_path, name):
    keys = job(tmp_path)
    dtrain("bptrain", **keys)
    if name == "x.norm":
        write_norm(tmp_path / name, [0] * 7, [1] * 7)
    else:
        os.truncate(tmp_path / name, (tmp_path / name).stat().st_size - 12)
    before = (tmp_path / "out.wts").read_bytes()
    assert name in dtrain.refuses("bptrain", **keys, initwts_file="out.wts")
    assert (tmp_path / "out.wts").read_bytes() == before


@pytest.mark.parametrize(
    ("key", "name", "words"),
    [
        ("fea_file", "y.pfile", "y.pfile has 4 values a frame, but fea_dim is 6"),
        ("targ_file", "x.pfile", "x.pfile has 6 values a frame, but the last of layersizes is 4"),
    ],
)
def test_fault_9_a_pfile_of_the_wrong_width_is_called_so(dtrain, tmp_path, key, name, words):
    assert words in dtrain.refuses("bptrain", **{**job(tmp_path), key: name})


def test_fault_10_targets_beyond_a_sigmoid_get_a_warning(dtrain, tmp_path):
    keys = job(tmp_path, outputs=6)
    assert "warning" not in dtrain("bptrain", **keys).stderr
    assert "variant=2017" in dtrain("bptrain", **{**keys, "targ_file": "x.pfile"}).stderr
    assert "warning" not in dtrain("bptrain", **{**keys, "targ_file": "x.pfile", "variant": 2017, "lrate": 0.01}).stderr


def test_fault_10_variant_2019_starts_from_random_weights(dtrain, tmp_path):
    check_against_rules(dtrain, job(tmp_path, variant="2019", lrate=0))
    assert all(array.std() > 0.02 for array in read_wts(tmp_path / "out.wts"))


# ---- Moving over ----


def test_the_published_script_stops_on_a_failure_and_skips_finished_epochs(dtrain, tmp_path):
    keys = job(tmp_path)
    shared = [
        f"{key}={keys[key]}" for key in keys if key not in ("outwts_file", "log_file", "momentum", "init_randem_seed")
    ]

    def script(epochs, *extra):
        command = [ROOT / "examples" / "bptrain-published.sh", *shared, "dropoutflag=0", *extra]
        return dtrain.spawn(command, env={"DTRAIN": PROGRAM, "EPOCHS": epochs, "OUT": "models"}).finish()

    assert script(2).returncode == 0
    first = (tmp_path / "models" / "mlp.1.wts").stat().st_mtime_ns
    assert script(4, "fea_dim=5").returncode == 2
    assert not (tmp_path / "models" / "mlp.3.wts").exists()
    assert script(12).returncode == 0
    assert (tmp_path / "models" / "mlp.1.wts").stat().st_mtime_ns == first
    for epoch, momentum in ((2, 0.54), (10, 0.86), (12, 0.9)):
        chained = {"initwts_file": f"models/mlp.{epoch - 1}.wts", "init_randem_seed": 27863875 + 345 * (epoch - 1)}
        expected = Trainer(tmp_path, {**keys, **chained, "momentum": momentum}).run().weights
        assert largest_difference(read_wts(tmp_path / "models" / f"mlp.{epoch}.wts"), expected) < 1e-5


@pytest.mark.parametrize(
    ("variant", "net", "loss", "factor"),
    [("original", "dense:9 sigmoid dense:4 sigmoid", "bce", 4), ("2017", "dense:9 relu dense:4", "sse", 1)],
)
def test_the_documented_rates_take_the_same_step_in_train(dtrain, tmp_path, variant, net, loss, factor):
    """One bunch of all the rows, so that their order does not matter."""
    keys = job(tmp_path, (40, 24, 9), hidden=(9,), variant=variant, fea_context=1, targ_offset=0, weightcost=0.01)
    keys |= {"bunchsize": 64, "traincache": 64}
    dtrain("bptrain", **{**keys, "lrate": 0, "outwts_file": "start.wts"})
    dtrain("bptrain", **keys, initwts_file="start.wts")
    lr = 2 * (1 - keys["momentum"] if variant == "2017" else 1) * keys["lrate"] * factor / 64
    data = {"train_x": "x.pfile", "train_y": "y.pfile", "train_range": "0-1", "norm_file": "x.norm"}
    rule = {"loss": loss, "bunch": 64, "lr": lr, "weight_decay": 0.01 * 64 / (2 * factor), "momentum": keys["momentum"]}
    dtrain("train", net=net, init="start.wts", noise_aware=True, **data, **rule, epochs=1, device="cpu", out="run")
    dtrain("convert", "run/model.safetensors", "native.wts")
    assert largest_difference(read_wts(tmp_path / "native.wts"), read_wts(tmp_path / "out.wts")) < 1e-6


def test_the_published_recipe_learns(dtrain, tmp_path, test_data, device):
    data = {"train_x": test_data / "bptrain" / "noisy.pfile", "train_y": test_data / "bptrain" / "mask.pfile"}
    keys = {"epochs": 2, "device": device, "threads": 1}
    dtrain(ROOT / "examples" / "bptrain-published.ini", **data, **keys, out="run")
    first, second = read_metrics(tmp_path / "run")
    assert second["train_loss"] < first["train_loss"]

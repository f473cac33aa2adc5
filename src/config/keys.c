#include "src/config/keys.h"

#include <limits.h>

/* A row starts with its name, which is its field's, and its type. */
#define KEY(field, kind) .name = #field, .offset = offsetof(config, field), .type = VALUE_##kind
#define BPTRAIN_KEY(field, kind)                                                                             \
  .name = #field, .offset = offsetof(config, bptrain.field), .type = VALUE_##kind

#define FROM(least) .limits = {.low = (least), .high = INT_MAX}
#define WITHIN(least, most) .limits = {.low = (least), .high = (most)}
#define FRACTION .limits = {.low = 0, .high = 1, .high_open = true}
#define POSITIVE .limits = {.low = 0, .high = 1e30, .low_open = true}
#define NOT_NEGATIVE WITHIN(0, 1e30)
#define ANY_NUMBER WITHIN(-1e30, 1e30)

enum {
  TRAINING = COMMAND_TRAIN | COMMAND_BENCH,
  LOOP = TRAINING | COMMAND_BPTRAIN,
  READS_ROWS = COMMAND_EVAL | COMMAND_PREDICT,
  READS_TABLES = TRAINING | READS_ROWS | COMMAND_CONVERT,
  INFERENCE = READS_ROWS | COMMAND_ENHANCE,
  WTS = COMMAND_BPTRAIN | COMMAND_CONVERT,                  /* what a .wts file does not say about itself */
  FOR_MODEL = NEEDS_WEIGHT_CONVERSION | NEEDS_MODEL_OUTPUT, /* what convert writes into a model only */
  INPUT = KEY_DECIDES | KEY_FILES,
  AUDIO = KEY_DECIDES | KEY_AUDIO,
  TUNABLE = KEY_DECIDES | KEY_RESUMABLE,
};

/* Help and recipe.ini list the keys in this order. The hardware's keys need nothing, since one command serves
 * any number of ranks; nor do those of bptrain, whose scripts always pass them all. */
const config_key config_keys[] = {
    /* ---- The net and its start ---- */
    {KEY(net, TEXT), NULL, TRAINING | COMMAND_CONVERT, KEY_DECIDES, .needs = NEEDS_WEIGHT_CONVERSION,
     .help = "The layers, separated by spaces, as in \"dense:100 relu dense:10\"."},
    {KEY(loss, CHOICE), NULL, TRAINING | COMMAND_EVAL | COMMAND_CONVERT, KEY_DECIDES,
     .choices = "mse|mae|bce|xent|sse|huber|compressed", .needs = FOR_MODEL,
     .help =
         "As in PyTorch, huber with delta 1; sse is half the squared error summed over the outputs. "
         "compressed compares the masked and the clean spectrum, with magnitudes to the power 0.3; it "
         "needs clean and frames, and carries over from init. Without it, eval takes the model's own, and "
         "training xent for classes (bce after a last sigmoid) and mse for values."},
    {KEY(init, PATH), NULL, TRAINING, INPUT,
     .help = "Starting weights, matched to the weighted layers in order, or a PyTorch state dict's by kind "
             "and shape. A dtrain model also brings its net, "
             "context, statistics and audio settings, unless keys say otherwise."},
    {KEY(init_layers, INT), NULL, TRAINING, KEY_DECIDES, FROM(1),
     .help = "Take only the first so many weighted layers from init."},
    {KEY(init_names, TEXT), NULL, TRAINING | COMMAND_CONVERT, KEY_DECIDES,
     .needs = NEEDS_WEIGHT_CONVERSION | NEEDS_STATE_DICT,
     .help = "A state dict's layers, or the modules that hold them, in the net's order, as in "
             "fc_in,fc_hidden. Only those of one shape need it."},
    {KEY(new_head, BOOL), "false", TRAINING, KEY_DECIDES, .needs = NEEDS_INIT,
     .help = "The last dense layer starts at random, and not from init. Where the data names its classes, it "
             "gets an output for each."},
    {KEY(freeze, INT), "0", TRAINING, KEY_DECIDES, FROM(-INT_MAX),
     .help =
         "The first N positions of the net do not learn, and their batchnorm uses its running statistics. "
         "A negative N leaves the last -N free."},
    {KEY(init_gain, NUMBER), "1", TRAINING, KEY_DECIDES, NOT_NEGATIVE, .needs = NEEDS_RANDOM_WEIGHTS,
     .help = "Random weights are uniform within this times sqrt(6 / (fan in + fan out))."},
    {KEY(init_bias, NUMBER), "0", TRAINING, KEY_DECIDES, ANY_NUMBER, .needs = NEEDS_RANDOM_WEIGHTS,
     .help = "Every bias starts at this."},
    {KEY(seed, INT64), "1", TRAINING | COMMAND_PREPARE, KEY_DECIDES,
     .help = "Decides the random weights, the row order, dropout and audio mixtures."},

    /* ---- Data ---- */
    {KEY(train, PATHS), NULL, TRAINING, INPUT, .needs = NEEDS_FILES,
     .help = "Training data that holds inputs and targets, in place of train_x and train_y."},
    {KEY(valid, PATHS), NULL, TRAINING, INPUT, .needs = NEEDS_FILES, .help = "The same for validation."},
    {KEY(train_x, PATHS), NULL, TRAINING, INPUT, .needs = NEEDS_FILES,
     .help = "Training inputs, in any data format: a file, FILE.npz:NAME, FILE.h5:/GROUP/NAME, a comma list "
             "or a glob."},
    {KEY(train_y, PATHS), NULL, TRAINING, INPUT, .needs = NEEDS_FILES,
     .help = "Their targets: class labels or values."},
    {KEY(valid_x, PATHS), NULL, TRAINING, INPUT, .needs = NEEDS_FILES, .help = "Validation inputs."},
    {KEY(valid_y, PATHS), NULL, TRAINING, INPUT, .needs = NEEDS_FILES, .help = "Their targets."},
    {KEY(y_columns, TEXT), NULL, TRAINING | COMMAND_EVAL, KEY_DECIDES, .needs = NEEDS_TABLE,
     .help =
         "A table's targets, by name or by number from 1: price,weight or 3-5. Without it: the model's own."},
    {KEY(x_columns, TEXT), NULL, READS_TABLES, KEY_DECIDES, .needs = NEEDS_TABLE | NEEDS_DATA_CONVERSION,
     .help = "Its inputs, likewise. Without it: the model's own, or every other column."},
    {KEY(ignore_columns, TEXT), NULL, READS_TABLES, KEY_DECIDES, .needs = NEEDS_TABLE | NEEDS_DATA_CONVERSION,
     .help = "Columns to leave out, likewise."},
    {KEY(missing, CHOICE), NULL, READS_TABLES, KEY_DECIDES, .choices = "refuse|drop|mean",
     .needs = NEEDS_TABLE | NEEDS_DATA_CONVERSION,
     .help =
         "For an empty cell, NA or NaN: stop, leave out its row, or take the column's mean over the training "
         "rows. A missing target is never filled. Without it: refuse, or mean for a model trained so."},
    {KEY(header, CHOICE), NULL, READS_TABLES, KEY_DECIDES, .choices = "auto|true|false",
     .needs = NEEDS_TABLE | NEEDS_DATA_CONVERSION,
     .help = "Whether a table names its columns. Needed only where the names are numbers."},
    {KEY(decimal, CHOICE), NULL, READS_TABLES, KEY_DECIDES, .choices = "auto|point|comma",
     .needs = NEEDS_TABLE | NEEDS_DATA_CONVERSION,
     .help =
         "A table's decimal mark. Needed only where every one could be a thousands separator, as in 1,234."},
    {KEY(glob_order, CHOICE), "natural", TRAINING, KEY_DECIDES, .choices = "natural|bytes", .former = "bytes",
     .needs = NEEDS_FILES,
     .help =
         "How a glob's matches are sorted: natural puts part2 before part10. A resumed run keeps its own."},
    {KEY(x, PATHS), NULL, COMMAND_EVAL, .help = "Inputs, as for train_x."},
    {KEY(y, PATHS), NULL, COMMAND_EVAL, .help = "Their targets, unless x holds them too."},
    {KEY(range, RANGE), NULL, READS_ROWS | COMMAND_CONVERT, .needs = NEEDS_DATA_CONVERSION,
     .help = "Use only these sentences of a pfile, or rows of another file: from 0, inclusive."},
    {KEY(labels, CHOICE), "auto", TRAINING | COMMAND_EVAL, KEY_DECIDES, .choices = "auto|classes|values",
     .help =
         "What the targets are. auto takes one column of integers for classes, unless the net has one output "
         "and no last sigmoid."},
    {KEY(input_scale, NUMBER), NULL, TRAINING | READS_ROWS | COMMAND_CONVERT, KEY_DECIDES, POSITIVE,
     .needs = FOR_MODEL,
     .help =
         "Multiplies the inputs. Without it: 1/255 for 8-bit inputs, else 1. A model keeps it, and refuses "
         "inputs of another kind until it is given."},
    {KEY(layout, CHOICE), NULL, TRAINING | READS_ROWS | COMMAND_CONVERT, KEY_DECIDES, .choices = "chw|hwc",
     .needs = FOR_MODEL | NEEDS_CHANNELS,
     .help =
         "Where a four-dimensional input has its channels. Without it: the model's own, or chw. Needed where "
         "the last dimension is 1 or 3."},
    {KEY(input_shape, SHAPE), NULL, TRAINING | COMMAND_CONVERT, KEY_DECIDES,
     .needs = NEEDS_WEIGHT_CONVERSION | NEEDS_PICTURES,
     .help = "The shape of an input row where no file gives it: 784, 28x28 or 3x32x32. Pictures are resized "
             "to it, the short side first and then the centre; without it, to the shape that init takes."},
    {KEY(valid_split, NUMBER), "0", TRAINING, KEY_DECIDES, FRACTION, .needs = NEEDS_NO_VALIDATION_SET,
     .help =
         "Without validation data, hold out this random fraction of the training data (whole sentences of a "
         "pfile). With clean, the default is 0.05."},
    {KEY(split_seed, INT64), "1", TRAINING, KEY_DECIDES, .needs = NEEDS_NO_VALIDATION_SET | NEEDS_SPLIT,
     .help = "Decides that split; seed does not."},
    {KEY(valid_every, INT), "1", TRAINING, TUNABLE, FROM(1), .needs = NEEDS_RUN | NEEDS_VALIDATION,
     .help = "Validate after every so many epochs, and after the last."},
    {KEY(stratify, BOOL), "false", TRAINING, KEY_DECIDES,
     .needs = NEEDS_FILES | NEEDS_NO_VALIDATION_SET | NEEDS_SPLIT,
     .help =
         "That split takes its fraction of each class, to within a row, and leaves each a row to train on."},
    {KEY(train_range, RANGE), NULL, TRAINING, KEY_DECIDES, .needs = NEEDS_FILES,
     .help = "Train on these sentences of a pfile, or rows of another file: from 0, inclusive."},
    {KEY(valid_range, RANGE), NULL, TRAINING, KEY_DECIDES, .needs = NEEDS_FILES,
     .help = "Validate on these: of valid_x, or without it of the training files."},
    {KEY(context, INT), "1", TRAINING | COMMAND_CONVERT, KEY_DECIDES, WITHIN(1, 1001),
     .needs = NEEDS_WEIGHT_CONVERSION,
     .help = "Frames in the window around each frame; odd. A sentence's edge frames repeat."},
    {KEY(frames, INT), NULL, TRAINING | COMMAND_CONVERT, KEY_DECIDES, WITHIN(1, 1 << 16),
     .needs = NEEDS_WEIGHT_CONVERSION,
     .help =
         "A row is so many consecutive frames of a sentence, as a map of time by width, with a target for "
         "each. Frames past the sentence's end carry no loss. A file that marks no sentences is one."},
    {KEY(normalize, CHOICE), "none", TRAINING, KEY_DECIDES, .choices = "none|inputs|both|channels",
     .help = "Give the inputs, or the targets too, the training data's zero mean and unit deviation. "
             "channels pools an image's pixels. The model "
             "keeps the statistics. With clean, the default is inputs, or both for target=spectrum."},
    {KEY(statistics, CHOICE), NULL, TRAINING, KEY_DECIDES, .choices = "init|data", .former = "init",
     .needs = NEEDS_INIT,
     .help = "Keep the statistics of the model in init, or measure the data's. Without it: data where "
             "normalize is given."},
    {KEY(norm_file, PATH), NULL, TRAINING | WTS, INPUT, .needs = FOR_MODEL,
     .help = "The inputs' means and reciprocal deviations, in QuickNet's norm format."},
    {KEY(input_mean, NUMBERS), NULL, TRAINING | COMMAND_CONVERT, KEY_DECIDES | KEY_COUNTED, ANY_NUMBER,
     .needs = FOR_MODEL,
     .help = "Each channel's mean after input_scale, as in 0.485,0.456,0.406, in place of a measured one."},
    {KEY(input_std, NUMBERS), NULL, TRAINING | COMMAND_CONVERT, KEY_DECIDES | KEY_COUNTED,
     WITHIN(1e-30, 1e30), .needs = FOR_MODEL,
     .help = "Each channel's deviation, likewise. Give both or neither; one value serves all channels."},
    {KEY(crop, INT), "0", TRAINING, KEY_DECIDES, FROM(0),
     .help = "Shift each training image by up to so many pixels along each axis. What comes into view is "
             "zero, after normalising."},
    {KEY(flip, BOOL), "false", TRAINING, KEY_DECIDES,
     .help = "Mirror half the training images, left to right."},
    {KEY(cutout, INT), "0", TRAINING, KEY_DECIDES, FROM(0),
     .help = "Zero a square of this side, somewhere wholly inside each training image."},
    {KEY(shuffle, BOOL), "true", TRAINING, KEY_DECIDES, .help = "false takes the rows in file order."},
    {KEY(cache, BYTES), NULL, TRAINING, TUNABLE,
     .help =
         "The most training data that a rank holds at once, such as 2G; more than that streams. Without it: "
         "what fits."},

    /* ---- Audio ---- */
    {KEY(clean, PATH), NULL, TRAINING | COMMAND_PREPARE, INPUT, .help = "A folder of clean speech."},
    {KEY(noise, PATH), NULL, TRAINING | COMMAND_PREPARE, INPUT, .help = "A folder of noise to mix with it."},
    {KEY(noisy, PATH), NULL, TRAINING, INPUT,
     .help = "In place of noise: a folder of noisy recordings, paired with the clean ones by name."},
    {KEY(valid_clean, PATH), NULL, TRAINING, INPUT, .needs = NEEDS_AUDIO,
     .help = "A folder of clean speech to validate on, in place of valid_split. The metrics then have STOI "
             "and SI-SDR."},
    {KEY(valid_noisy, PATH), NULL, TRAINING, INPUT, .needs = NEEDS_AUDIO,
     .help = "Its noisy recordings, paired by name."},
    {KEY(rir, PATH), NULL, TRAINING, INPUT, .needs = NEEDS_AUDIO | NEEDS_MIXING,
     .help = "A folder of room impulse responses. Each clean recording is put in three of them, and half its "
             "mixtures "
             "use one. The target keeps the reverberation."},
    {KEY(snr, SPAN), "-5:20", TRAINING, AUDIO, WITHIN(-100, 100), .needs = NEEDS_AUDIO | NEEDS_MIXING,
     .help = "The mixtures' signal-to-noise ratios, in dB."},
    {"snr", offsetof(config, snr_list), VALUE_SPANS, "-5:20", COMMAND_PREPARE, WITHIN(-100, 100),
     .help = "The mixtures' signal-to-noise ratios, in dB. A list, as 0,5,10, writes the same mixtures at "
             "each, into out/snr0, out/snr5 and so on."},
    {KEY(rate, RATE), "16000", TRAINING | COMMAND_PREPARE, AUDIO,
     .help = "The sample rate that the features are made at, in Hz."},
    {KEY(target, CHOICE), "mask", TRAINING, AUDIO, .choices = "mask|spectrum",
     .help = "What the net gives: the ideal ratio mask, or the clean log-power spectrum."},
    {KEY(target, CHOICE), NULL, COMMAND_ENHANCE | COMMAND_CONVERT, .choices = "mask|spectrum",
     .needs = FOR_MODEL, .help = "What the net gives, for a model that does not say."},
    {KEY(rate, RATE), NULL, COMMAND_ENHANCE | COMMAND_CONVERT, .needs = FOR_MODEL,
     .help = "The model's sample rate in Hz, for one that does not say."},
    {KEY(mixtures, INT), "1", TRAINING | COMMAND_PREPARE, AUDIO, WITHIN(1, 100000), .needs = NEEDS_AUDIO,
     .help = "How many times each clean recording is mixed: in an epoch, or by prepare."},
    {KEY(augment, BOOL), "true", TRAINING, AUDIO, .needs = NEEDS_AUDIO | NEEDS_VARIETY,
     .help = "Vary the speech and the noise, and add generated noise. Of pairs, vary the level."},
    {KEY(pair_level, CHOICE), "varied", TRAINING, AUDIO, .choices = "varied|recorded", .former = "recorded",
     .needs = NEEDS_AUDIO | NEEDS_PAIRS,
     .help = "Whether augment draws a pair's level as it does a mixture's. A resumed run keeps its own."},
    {KEY(audio_length, CHOICE), "content", TRAINING, AUDIO, .choices = "content|header", .former = "header",
     .needs = NEEDS_AUDIO,
     .help = "Read all of a recording, or only what its header says. A resumed run keeps its own."},
    {KEY(noise_aware, BOOL), "false", TRAINING, KEY_DECIDES,
     .help = "Append a noise estimate, the mean of a sentence's first six frames, to each input."},

    /* ---- Optimisation ---- */
    {KEY(bunch, INT), "128", TRAINING, KEY_DECIDES, WITHIN(1, 1 << 24), .alias = "batch",
     .help = "Rows in a step, over all ranks together. An epoch's last bunch may be short."},
    {KEY(epochs, INT), "10", TRAINING, TUNABLE, WITHIN(1, 1000000), .needs = NEEDS_RUN,
     .help = "Passes over the training data."},
    {KEY(optimizer, CHOICE), "sgd", TRAINING, KEY_DECIDES, .choices = "sgd|adamw",
     .help = "With PyTorch's formulas."},
    {KEY(lr, NUMBERS), "0.01", TRAINING, TUNABLE, NOT_NEGATIVE,
     .help =
         "The learning rate, or a comma list with one for each epoch, the last repeating. The default for "
         "adamw is 0.001."},
    {KEY(momentum, NUMBERS), "0", TRAINING, KEY_DECIDES, FRACTION, .needs = NEEDS_SGD,
     .help = "SGD's momentum, or a comma list as for lr."},
    {KEY(nesterov, BOOL), "false", TRAINING, KEY_DECIDES, .needs = NEEDS_SGD | NEEDS_MOMENTUM,
     .help = "Nesterov's momentum, by PyTorch's formula."},
    {KEY(label_smoothing, NUMBER), "0", TRAINING, KEY_DECIDES, FRACTION,
     .help = "For xent: the share of each training target that is spread evenly over the classes."},
    {KEY(class_weights, TEXT), NULL, TRAINING, KEY_DECIDES,
     .help =
         "What each class counts for in the training loss, as in 1,4; balanced is inverse to its rows. As in "
         "PyTorch, xent divides by a bunch's summed weights, and bce (with one output) by its rows."},
    {KEY(weight_decay, NUMBER), "0", TRAINING, KEY_DECIDES, NOT_NEGATIVE, .help = "Biases do not decay."},
    {KEY(schedule, CHOICE), "constant", TRAINING, KEY_DECIDES, .choices = "constant|linear|cosine|newbob",
     .help = "How the rate falls. newbob halves it when validation stalls, then stops."},
    {KEY(warmup, INT), "0", TRAINING, KEY_DECIDES, FROM(0),
     .help = "Steps over which the rate rises at first."},
    {KEY(monitor, CHOICE), "loss", TRAINING, KEY_DECIDES, .choices = "loss|error|stoi|si_sdr",
     .needs = NEEDS_RUN | NEEDS_VALIDATION,
     .help = "The validation figure that best.safetensors and patience go by. A tie is no new best. stoi and "
             "si_sdr need valid_clean."},
    {KEY(patience, INT), NULL, TRAINING, TUNABLE, FROM(1), .needs = NEEDS_RUN | NEEDS_VALIDATION,
     .help = "Finish after so many validations without a new best. A higher value resumes the run."},
    {KEY(clip, NUMBER), "0", TRAINING, TUNABLE, NOT_NEGATIVE,
     .help = "The largest norm of the whole gradient; 0 is off."},

    /* ---- BPtrain ---- */
    {BPTRAIN_KEY(variant, CHOICE), NULL, WTS, .choices = "original|2016|2017|2019",
     .needs = NEEDS_WEIGHT_CONVERSION,
     .help = "Which build of BPtrain. Without it, 2019 where MLflag is given, and else original."},
    {BPTRAIN_KEY(fea_file, PATH), NULL, COMMAND_BPTRAIN, .help = "The input pfile."},
    {BPTRAIN_KEY(targ_file, PATH), NULL, COMMAND_BPTRAIN,
     .help = "The target pfile, with the same sentences."},
    {BPTRAIN_KEY(initwts_file, PATH), NULL, COMMAND_BPTRAIN,
     .help = "Starting weights. Without it they are random."},
    {BPTRAIN_KEY(outwts_file, PATH), NULL, COMMAND_BPTRAIN,
     .help = "Where the weights go. It may be initwts_file."},
    {BPTRAIN_KEY(log_file, PATH), NULL, COMMAND_BPTRAIN, .help = "Where the log goes."},
    {BPTRAIN_KEY(train_sent_range, RANGE), NULL, COMMAND_BPTRAIN,
     .help = "The training sentences: from 0, inclusive."},
    {BPTRAIN_KEY(cv_sent_range, RANGE), NULL, COMMAND_BPTRAIN, .help = "The validation sentences."},
    {BPTRAIN_KEY(fea_dim, INT), NULL, WTS, FROM(1), .needs = NEEDS_WEIGHT_CONVERSION,
     .help = "Values in a frame."},
    {BPTRAIN_KEY(fea_context, INT), NULL, WTS, WITHIN(1, 1001), .needs = NEEDS_WEIGHT_CONVERSION,
     .help = "Frames in a window."},
    {BPTRAIN_KEY(targ_offset, INT), NULL, WTS, FROM(0), .needs = NEEDS_WEIGHT_CONVERSION,
     .help = "The target's place in the window, from 0."},
    {BPTRAIN_KEY(layersizes, INTS), NULL, WTS, FROM(1), .needs = NEEDS_WEIGHT_CONVERSION,
     .help = "The widths, from input to output."},
    {BPTRAIN_KEY(bunchsize, INT), NULL, COMMAND_BPTRAIN, WITHIN(1, 1 << 24),
     .help = "Rows in a step, over all ranks together."},
    {BPTRAIN_KEY(traincache, INT), NULL, COMMAND_BPTRAIN, FROM(1), .help = "Rows in a chunk."},
    {BPTRAIN_KEY(lrate, NUMBER), NULL, COMMAND_BPTRAIN, NOT_NEGATIVE,
     .help = "The learning rate. As in BPtrain, the gradient is divided by bunchsize twice."},
    {BPTRAIN_KEY(momentum, NUMBER), "0", COMMAND_BPTRAIN, FRACTION, .help = "The momentum."},
    {BPTRAIN_KEY(weightcost, NUMBER), "0", COMMAND_BPTRAIN, NOT_NEGATIVE, .help = "Weight decay."},
    {BPTRAIN_KEY(dropoutflag, INT), "0", WTS, WITHIN(0, 1), .needs = NEEDS_WEIGHT_CONVERSION,
     .help = "1 turns dropout on."},
    {BPTRAIN_KEY(visible_omit, NUMBER), "0", WTS, FRACTION, .needs = NEEDS_WEIGHT_CONVERSION,
     .help = "The inputs' drop rate."},
    {BPTRAIN_KEY(hid_omit, NUMBER), "0", WTS, FRACTION, .needs = NEEDS_WEIGHT_CONVERSION,
     .help = "The hidden layers' drop rate."},
    {BPTRAIN_KEY(init_randem_seed, INT64), "0", COMMAND_BPTRAIN,
     .help = "Decides the random weights, the row order and dropout."},
    {BPTRAIN_KEY(init_randem_weight_min, NUMBER), "-0.1", COMMAND_BPTRAIN, ANY_NUMBER,
     .help = "The least random weight."},
    {BPTRAIN_KEY(init_randem_weight_max, NUMBER), "0.1", COMMAND_BPTRAIN, ANY_NUMBER,
     .help = "The greatest random weight."},
    {BPTRAIN_KEY(init_randem_bias_min, NUMBER), "-0.1", COMMAND_BPTRAIN, ANY_NUMBER,
     .help = "The least random bias."},
    {BPTRAIN_KEY(init_randem_bias_max, NUMBER), "0.1", COMMAND_BPTRAIN, ANY_NUMBER,
     .help = "The greatest random bias."},
    {BPTRAIN_KEY(gpu_used, INT), NULL, COMMAND_BPTRAIN, FROM(0),
     .help = "A count of GPUs, or in 2019 a device number. Each GPU needs a rank from mpirun."},
    {BPTRAIN_KEY(numlayers, TEXT), NULL, COMMAND_BPTRAIN, .help = "Unused, as in BPtrain."},
    {BPTRAIN_KEY(MLflag, INT), NULL, WTS, FROM(0), .needs = NEEDS_WEIGHT_CONVERSION,
     .help = "Marks a line of 2019. 1 trains by maximum likelihood, with a scale for each output."},
    {BPTRAIN_KEY(shapefactor, NUMBER), "2", COMMAND_BPTRAIN, ANY_NUMBER,
     .help = "2019 only: the loss is |error| to this power."},

    /* ---- Hardware and ranks ---- */
    {KEY(device, CHOICE), "auto", LOOP | INFERENCE | COMMAND_DOCTOR, .choices = "auto|cuda|cpu",
     .help = "auto takes a GPU where one works, and says which it chose."},
    {KEY(precision, CHOICE), "tf32", TRAINING, TUNABLE, .choices = "fp32|tf32|bf16",
     .help = "Of the GEMMs. bf16 keeps fp32 master weights, sums and loss. Hardware without the one "
             "asked for uses fp32."},
    {KEY(precision, CHOICE), "fp32", COMMAND_BPTRAIN | INFERENCE, .choices = "fp32|tf32|bf16",
     .help = "Of the GEMMs. Hardware without the one asked for uses fp32."},
    {KEY(fast_paths, BOOL), "true", LOOP | INFERENCE,
     .help =
         "false runs every layer on a GPU's general path, with no fused or Hopper kernel: slower, and the "
         "same but for rounding. For tests and bug reports."},
    {KEY(threads, INT), NULL, LOOP | INFERENCE | COMMAND_DOCTOR, WITHIN(1, 4096),
     .help = "CPU threads for a rank. Without it: the cores that it may use, shared fairly on a node."},
    {KEY(comm, CHOICE), "auto", LOOP | COMMAND_DOCTOR, .choices = "auto|nccl|mpi|mpi_cuda|mpi_pinned",
     .help = "What carries the gradients. auto takes NCCL where every rank has its own GPU, else MPI. "
             "mpi_cuda gives MPI device pointers, and mpi_pinned copies through the host."},
    {KEY(exchange, CHOICE), "allreduce", COMMAND_TRAIN | COMMAND_BPTRAIN, KEY_DECIDES | KEY_RESUMABLE,
     .choices = "allreduce|block|factors|sharded",
     .help =
         "allreduce sums the gradients in every step. factors sends a dense layer's inputs and errors "
         "instead, where they are smaller. sharded divides the update and the optimiser's state among the "
         "ranks. These three give one rank's result, and a run may resume under any of them. block takes "
         "local steps and averages the models with block momentum; its result depends on the rank count."},
    {KEY(exchange, CHOICE), "allreduce", COMMAND_BENCH, .choices = "allreduce|block|factors|sharded|all",
     .help = "As for train. all times each, and names the fastest of those that give one rank's result."},
    {KEY(sync_every, INT), "50", LOOP, KEY_DECIDES, FROM(1), .needs = NEEDS_BLOCK,
     .help = "Steps between averages, for block."},
    {KEY(wire, CHOICE), "fp32", LOOP, KEY_DECIDES, .choices = "fp32|bf16", .needs = NEEDS_GRADIENTS,
     .help = "How gradients travel; bf16 halves the traffic."},
    {KEY(validate, CHOICE), "rank0", LOOP, .choices = "rank0|all", .needs = NEEDS_RUN | NEEDS_VALIDATION,
     .help = "all shares validation among the ranks."},
    {KEY(rank_timeout, SECONDS), "10m", LOOP | COMMAND_DOCTOR,
     .help = "Give up on a stalled rank after this long."},

    /* ---- Outputs. `bench` takes the run folder's keys so that it can read any recipe. ---- */
    {KEY(out, PATH), NULL, TRAINING, .needs = NEEDS_RUN,
     .help =
         "The run folder. Without it: runs/ and the recipe's name (or run), plus the task number in a Slurm "
         "array."},
    {KEY(out, PATH), NULL, COMMAND_PREPARE, .help = "The folder to write."},
    {KEY(out, PATH), NULL, COMMAND_REPORT,
     .help =
         "The .html file to write or replace, or a folder for report.html. Without it: the first run's own."},
    {KEY(overwrite, BOOL), "false", TRAINING, .needs = NEEDS_RUN,
     .help = "Start afresh in a folder that holds a run. It has no effect in a requeued job."},
    {KEY(overwrite, BOOL), "false",
     COMMAND_PREDICT | COMMAND_ENHANCE | COMMAND_SCORE | COMMAND_PREPARE | COMMAND_CONVERT,
     .help = "Replace an existing output."},
    {KEY(checkpoint_every, INTERVAL), "10m", TRAINING, .needs = NEEDS_RUN,
     .help = "Steps (500) or time (30s, 10m) between checkpoints. The run's end has one too."},
    {KEY(time_limit, SECONDS), NULL, TRAINING, .needs = NEEDS_RUN,
     .help = "Save a checkpoint and exit 75 after this long: 90s, 30m, 4h or 4:00:00."},
    {KEY(log_every, INT), "0", TRAINING, FROM(0), .needs = NEEDS_RUN,
     .help = "Also record the loss every so many steps."},
    {KEY(tensorboard, BOOL), "false", TRAINING, .needs = NEEDS_RUN,
     .help = "Also write the metrics as a TensorBoard event file, those of the run's earlier parts too."},
    {KEY(steps, INT), NULL, COMMAND_BENCH, FROM(1), .help = "Steps in each timed trial."},
    {KEY(output, CHOICE), "raw", COMMAND_PREDICT, .choices = "raw|prob|label",
     .help = "The net's outputs in the targets' units, class probabilities, or the likeliest class."},
    {KEY(plot, PATH), NULL, COMMAND_ENHANCE,
     .help = "Draw the spectrograms before and after into this PNG file."},
    {KEY(limit, NUMBER), NULL, COMMAND_ENHANCE, NOT_NEGATIVE,
     .help = "Lower nothing by more than so many dB, which leaves some noise and spares the speech."},
    {KEY(rows, PATH), NULL, COMMAND_SCORE, .help = "Also write each file's scores into this .csv file."},
    {KEY(columns, CHOICE), "features", COMMAND_CONVERT, .choices = "features|labels",
     .needs = NEEDS_DATA_CONVERSION, .help = "Which columns to take from a pfile that has both."},
    {KEY(byte_order, CHOICE), "big", COMMAND_CONVERT, .choices = "big|little", .needs = NEEDS_HTK_OUTPUT,
     .help = "Of the HTK files that are written."},
};

const int config_key_count = sizeof config_keys / sizeof *config_keys;
_Static_assert(sizeof config_keys / sizeof *config_keys <= CONFIG_MAX_KEYS, "raise CONFIG_MAX_KEYS");

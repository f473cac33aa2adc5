#include "src/cli/commands.h"

#include <limits.h>

/* Help lists the commands in this order. The first is also the one that runs when none is named. */
const command commands[] = {
    {"train", COMMAND_TRAIN, command_train, true, 0, 0, "[RECIPE.ini] [key=value ...]",
     "Train a net into a run folder. The same command again resumes."},

    {"eval", COMMAND_EVAL, command_eval, false, 1, 1, "MODEL x=FILE [y=FILE] [key=value ...]",
     "Print as JSON a model's loss on a data set, with R squared, MAE and RMSE, or error, F1 and AUC."},

    {"predict", COMMAND_PREDICT, command_predict, false, 3, 3, "MODEL IN OUT [key=value ...]",
     "Write a row of outputs for each input row, as .npy or .csv."},

    {"enhance", COMMAND_ENHANCE, command_enhance, false, 3, 3, "MODEL IN OUT [key=value ...]",
     "Turn noisy speech into clean speech: a file, a folder, or with - - raw samples in a pipe."},

    {"score", COMMAND_SCORE, command_score, false, 2, 2, "CLEAN TEST [rows=FILE.csv]",
     "Print STOI, ESTOI, SI-SDR, segmental SNR and log-spectral distance as JSON: a file or a folder."},

    {"prepare", COMMAND_PREPARE, command_prepare, false, 0, 0, "clean=DIR noise=DIR out=DIR [key=value ...]",
     "Write mixtures of speech and noise as audio, and as pfiles with a norm file."},

    {"bptrain", COMMAND_BPTRAIN, command_bptrain, true, 0, 0, "key=value ...",
     "Train one epoch from BPtrain's own command line. A link named BPtrain does the same."},

    {"convert", COMMAND_CONVERT, command_convert, false, 2, 2, "IN OUT [key=value ...]",
     "Convert between the data formats, or between the weight formats, or a model to ONNX."},

    {"inspect", COMMAND_INSPECT, command_inspect, false, 1, 1, "FILE",
     "Say what a data, model or checkpoint file holds, and whether it is whole."},

    {"report", COMMAND_REPORT, command_report, false, 1, INT_MAX, "RUN_DIR ... [out=FILE.html]",
     "Write a page that compares runs, and print them ranked where their losses compare."},

    {"bench", COMMAND_BENCH, command_bench, true, 0, 0, "[RECIPE.ini] [key=value ...]",
     "Time the steps of the training loop."},

    {"doctor", COMMAND_DOCTOR, command_doctor, true, 0, 0, "[key=value ...]",
     "Show versions and each rank's GPU, and time a checked GEMM and allreduce."},
};

const int command_count = sizeof commands / sizeof *commands;

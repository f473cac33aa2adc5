/* From the keys to each module's own options. Text and lists stay the settings'. */
#pragma once

#include "src/config/config.h"
#include "src/data/mixtures/mixture.h"
#include "src/train/checkpoint/folder.h"
#include "src/train/loop/train.h"

input_options options_for_input(const config *settings);
inference_options options_for_inference(const config *settings);
apply_options options_for_apply(const config *settings);
corpus_options options_for_corpus(const config *settings);
mixture_options options_for_mixtures(const config *settings);
hardware_options options_for_hardware(const config *settings);
schedule_options options_for_schedule(const config *settings);
train_options options_for_training(const config *settings);
folder_options options_for_folder(const config *settings);

/* NULL unless the key is given. */
const loss_kind *options_loss(const config *settings);

/* Sets the rate and the target, each where its key is given. */
void options_describe_audio(const config *settings, model_audio *audio);

/* `m` may be NULL. */
table_request options_for_tables(const config *settings, const model *m);

/* Opens data to fit the model, and then gives a warning of each key that has no effect on such data. */
dt_status options_open_dataset(config *settings, const model *m, named_files inputs, named_files targets,
                               dataset **data);

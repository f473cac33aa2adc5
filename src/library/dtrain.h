/* libdtrain: predictions and enhanced speech from a model that dtrain trained, on the CPU.
 *
 * Open a model once. Give each thread that predicts a context, which is its working memory; all of a model's
 * contexts read its one copy of the weights.
 *
 * The library prints nothing, never exits and starts no threads. It neither changes nor depends on the
 * program's locale, floating-point modes, OpenMP or BLAS. Later versions add calls and keep these. */
#ifndef DTRAIN_H
#define DTRAIN_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Anything but DTRAIN_OK is a failure, which dtrain_last_error explains. Later versions may add more. */
typedef enum dtrain_status {
  DTRAIN_OK = 0,
  DTRAIN_FAILED = 1,   /* the system failed, as when memory is short */
  DTRAIN_BAD_INPUT = 2 /* a file, an argument or a value cannot be used */
} dtrain_status;

/* The message of this thread's last failure, or "". It lasts until the thread's next one. */
const char *dtrain_last_error(void);

/* The version of the library that is running, as "MAJOR.MINOR.PATCH". */
const char *dtrain_version(void);

/* ---- Models ----
 *
 * An open model never changes, so any number of threads may use it at once. The strings that it gives are
 * UTF-8, and last until it is closed. Asked of NULL, a question gives 0 or NULL. */

typedef struct dtrain_model dtrain_model;

/* Reads a model, or the one in a checkpoint, whole: the file is not needed afterwards. On failure `*model`
 * is NULL. A net for sequences must be causal. This and dtrain_context_create take up to a megabyte of stack.
 */
dtrain_status dtrain_model_open(const char *path, dtrain_model **model);

/* Frees a model, after all its contexts. Takes NULL. */
void dtrain_model_close(dtrain_model *model);

/* The values in a row of inputs. */
size_t dtrain_model_inputs(const dtrain_model *model);

/* The values in a row of outputs. */
size_t dtrain_model_outputs(const dtrain_model *model);

/* The axes of a row of inputs, as the training data held it: 1 for a flat row, and 2 or 3 for an image. */
size_t dtrain_model_input_rank(const dtrain_model *model);

/* The length of one of those axes, counted from 0 and from the slowest, or 0 past the last. The metadata's
 * "layout" says whether three are channel, y, x ("chw") or y, x, channel ("hwc"). */
size_t dtrain_model_input_size(const dtrain_model *model, size_t axis);

/* 1 if the rows of a call are the frames of one sentence, in order, and 0 if each stands alone. A frame's
 * outputs then depend on other frames: on its context window, where the sentence's first and last repeat; on
 * the first six, for a noise estimate; or with frames=T, on all that came before it. */
int dtrain_model_takes_sentences(const dtrain_model *model);

/* How many classes it tells apart, or 0 if it is not known to be a classifier. A row's class is the index of
 * its largest output. A lone output stands for two classes, and means class 1 above 0.5. */
size_t dtrain_model_classes(const dtrain_model *model);

/* The name of a class, counted from 0. NULL if the training data gave none, or past the last. */
const char *dtrain_model_class_name(const dtrain_model *model, size_t index);

/* The same for the column that an input came from. */
const char *dtrain_model_input_name(const dtrain_model *model, size_t index);

/* The same for the column that an output predicts. A classifier has one, whose cells named the classes. */
const char *dtrain_model_target_name(const dtrain_model *model, size_t index);

/* The text of a key of the model's metadata, such as "net" or "audio_rate", or NULL if it has none. The
 * manual's page on formats lists them. */
const char *dtrain_model_metadata(const dtrain_model *model, const char *key);

/* ---- Predicting ---- */

/* One thread at a time may use a context. It keeps nothing from one call to the next. */
typedef struct dtrain_context dtrain_context;

/* Allocates all that predicting will need, for any number of rows. On failure `*context` is NULL. */
dtrain_status dtrain_context_create(const dtrain_model *model, dtrain_context **context);

/* Frees a context. Takes NULL. */
void dtrain_context_destroy(dtrain_context *context);

/* Fills y[rows][outputs] from x[rows][inputs], which must not overlap, with what `dtrain predict` writes. It
 * runs on the calling thread and allocates nothing.
 *
 * Both are in the training data's own units, as the model's scaling and statistics are applied here: pixels
 * that were bytes go from 0 to 255. Unless the model takes sentences, a row's outputs are the same, to the
 * bit, whatever other rows the call has.
 *
 * An input that is not finite is DTRAIN_BAD_INPUT, and leaves `y` partly written. But a model that was
 * trained with missing=mean takes a NaN for a missing value. */
dtrain_status dtrain_predict(dtrain_context *context, const float *x, size_t rows, float *y);

/* The same for doubles. The net still computes in float, but where the training data needed doubles, its
 * statistics are applied in double on the way in and out. */
dtrain_status dtrain_predict_double(dtrain_context *context, const double *x, size_t rows, double *y);

/* For languages whose arrays know their sizes: DTRAIN_BAD_INPUT, with a message, unless an `x` and a `y` of
 * so many values in all hold exactly `rows` rows. */
dtrain_status dtrain_check_arrays(const dtrain_context *context, size_t rows, size_t x_values,
                                  size_t y_values);

/* ---- Enhancing speech as it comes ----
 *
 * A stream is one channel at the model's rate, with full scale at 1. One thread at a time may use it. Only
 * creating it allocates, so an audio callback may make the other calls.
 *
 * Its output is dtrain_stream_delay zeros and then what `dtrain enhance` gives, however the samples are cut
 * into calls. Only a model with a context window may differ from that, beside digital silence. */

typedef struct dtrain_stream dtrain_stream;

/* Refuses a model that does not enhance speech. The model outlives the stream. On failure `*stream` is NULL.
 */
dtrain_status dtrain_stream_create(const dtrain_model *model, dtrain_stream **stream);

/* Frees a stream. Takes NULL. */
void dtrain_stream_destroy(dtrain_stream *stream);

/* Samples a second: 8000 or 16000. */
int dtrain_stream_rate(const dtrain_stream *stream);

/* The samples by which the output lags: one less than 32 ms, and 16 ms more for each frame that a context
 * window or a noise estimate looks ahead. */
size_t dtrain_stream_delay(const dtrain_stream *stream);

/* From the next frame on, lowers nothing by more than so many dB. INFINITY, as at first, is no limit. */
dtrain_status dtrain_stream_set_limit(dtrain_stream *stream, double decibels);

/* Takes any number of samples and gives as many. `output` may be `input`. A sample that is not finite, or
 * beyond a million, is DTRAIN_BAD_INPUT, and then none is taken. */
dtrain_status dtrain_stream_process(dtrain_stream *stream, const float *input, size_t count, float *output);

/* Ends the recording, and gives its last dtrain_stream_delay samples, unless `output` is NULL. The stream is
 * then ready for another, under the same limit. */
dtrain_status dtrain_stream_finish(dtrain_stream *stream, float *output);

#ifdef __cplusplus
}
#endif

#endif

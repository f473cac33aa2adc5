/* A model as an ONNX file. It takes `x`, any number of rows as the training data held them, and gives `y`, as
 * `predict` writes it. A causal sequence also takes `state`, zeros at first, and gives `next_state`. */
#pragma once

#include "src/model/model.h"

#define ONNX_ENDING ".onnx"

/* Replaces `path` atomically. */
dt_status onnx_write(const char *path, const model *m);

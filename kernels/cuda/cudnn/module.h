/* cuDNN's convolutions, in a module of their own: a host that lacks the library runs dtrain's kernels
 * instead, and a net that needs none never loads it. */
#pragma once

#include "kernels/plan_spec.h"

typedef struct cudnn_handle cudnn_handle;
typedef struct cudnn_engine cudnn_engine;

typedef enum { CONV_FPROP, CONV_DGRAD, CONV_WGRAD, CONV_PASSES } conv_pass;

/* Packed tensors of the precision's type: x and y are NHWC, and the filter KRSC. */
typedef struct {
  int rows, groups;
  shape in, out; /* their channels padded */
  window window;
  precision precision;
} conv_problem;

typedef struct {
  /* On the current device. */
  dt_status (*open)(cudnn_handle **handle);
  /* Frees its engines too. */
  void (*close)(cudnn_handle *handle);
  /* The first engine of cuDNN's heuristics that is deterministic and sums in fp32, or NULL if none is. */
  cudnn_engine *(*choose)(cudnn_handle *handle, const conv_problem *problem, conv_pass pass,
                          size_t *workspace_bytes);
  /* Queues the pass on a cudaStream_t. It writes y, x or the filter, and backward those hold gradients. */
  dt_status (*run)(cudnn_handle *handle, const cudnn_engine *engine, void *x, void *filter, void *y,
                   void *workspace, void *stream);
} cudnn_module;

/* The module's one symbol. */
extern const cudnn_module cudnn_functions;

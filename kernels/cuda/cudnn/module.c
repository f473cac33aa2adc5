/* Convolutions through cuDNN's graph API: a graph of one operation, its heuristics, and an execution plan. */
#include "kernels/cuda/cudnn/module.h"

#include <cudnn.h>
#include <stdlib.h>

#define CUDNN_TRY(call) DT_TRY(cudnn_status((call), #call))

enum {
  MAX_CONFIGS = 32,
  MAX_DESCRIPTORS = 16 + 3 * MAX_CONFIGS,
  MAX_WORKSPACE_BYTES = 1 << 30,
  ALIGNMENT = 16
};

typedef cudnnBackendDescriptor_t descriptor;

/* An execution plan, and all that it was made from. The first failure stays in `status`, and later calls do
 * nothing. */
struct cudnn_engine {
  descriptor made[MAX_DESCRIPTORS], plan;
  int count;
  cudnnStatus_t status;
  cudnn_engine *next;
};

struct cudnn_handle {
  cudnnHandle_t library;
  cudnn_engine *engines;
};

static const int64_t tensor_ids[] = {'x', 'w', 'y'};

static dt_status cudnn_status(cudnnStatus_t status, const char *call) {
  if (status == CUDNN_STATUS_SUCCESS) return DT_OK;
  return DT_FAIL(DT_FAILED, "cuDNN: %s, in %s. With fast_paths=false dtrain does without it.",
                 cudnnGetErrorString(status), call);
}

/* ---- Descriptors ---- */

typedef struct {
  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  int64_t count; /* 0 ends a list */
  const void *values;
} attribute;

static descriptor create(cudnn_engine *e, cudnnBackendDescriptorType_t type) {
  descriptor made = NULL;
  if (!e->status) e->status = cudnnBackendCreateDescriptor(type, &made);
  if (!e->status) e->made[e->count++] = made;
  return made;
}

static descriptor describe(cudnn_engine *e, cudnnBackendDescriptorType_t type, const attribute *list) {
  descriptor made = create(e, type);
  for (; list->count > 0 && !e->status; list++)
    e->status = cudnnBackendSetAttribute(made, list->name, list->type, list->count, list->values);
  if (!e->status) e->status = cudnnBackendFinalize(made);
  return made;
}

#define DESCRIBE(e, type, ...) describe(e, type, (attribute[]){__VA_ARGS__, {0}})

/* Returns how many values it got. */
static int64_t query(cudnn_engine *e, descriptor of, attribute wanted) {
  int64_t count = 0;
  if (!e->status)
    e->status =
        cudnnBackendGetAttribute(of, wanted.name, wanted.type, wanted.count, &count, (void *)wanted.values);
  return e->status ? 0 : count < wanted.count ? count : wanted.count;
}

static void destroy_descriptors(cudnn_engine *e) {
  while (e->count > 0) cudnnBackendDestroyDescriptor(e->made[--e->count]);
}

/* ---- The graph ---- */

/* cuDNN lists dimensions as NCHW, whatever the strides. */
static descriptor describe_tensor(cudnn_engine *e, const conv_problem *p, int which, int64_t rows, shape s) {
  const cudnnDataType_t type = p->precision == PRECISION_BF16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
  const int64_t line = (int64_t)s.width * s.channels, dimensions[] = {rows, s.channels, s.height, s.width},
                strides[] = {s.height * line, 1, line, s.channels}, alignment = ALIGNMENT;
  return DESCRIBE(e, CUDNN_BACKEND_TENSOR_DESCRIPTOR,
                  {CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type},
                  {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 4, dimensions},
                  {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 4, strides},
                  {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &tensor_ids[which]},
                  {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment});
}

static descriptor describe_window(cudnn_engine *e, const window *w) {
  const cudnnDataType_t sums = CUDNN_DATA_FLOAT;
  const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  const int64_t axes = 2, pads[] = {w->pad_y, w->pad_x}, strides[] = {w->stride_y, w->stride_x},
                dilations[] = {w->dilation_y, w->dilation_x};
  return DESCRIBE(e, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
                  {CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &sums},
                  {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode},
                  {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &axes},
                  {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, 2, pads},
                  {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, 2, pads},
                  {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, 2, strides},
                  {CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, 2, dilations});
}

/* Each pass has its own names for the same attributes. */
static const struct {
  cudnnBackendDescriptorType_t type;
  cudnnBackendAttributeName_t x, filter, y, window, alpha, beta;
} operations[CONV_PASSES] = {
    [CONV_FPROP] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    [CONV_DGRAD] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    [CONV_WGRAD] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
};

/* The filter's channels imply the groups. */
static descriptor describe_graph(cudnn_engine *e, cudnnHandle_t library, const conv_problem *p,
                                 conv_pass pass) {
  const shape taps = {p->in.channels / p->groups, p->window.height, p->window.width};
  descriptor x = describe_tensor(e, p, 0, p->rows, p->in),
             filter = describe_tensor(e, p, 1, p->out.channels, taps),
             y = describe_tensor(e, p, 2, p->rows, p->out), travel = describe_window(e, &p->window);
  const float alpha = 1, beta = 0;
  descriptor operation =
      DESCRIBE(e, operations[pass].type, {operations[pass].x, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &x},
               {operations[pass].filter, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &filter},
               {operations[pass].y, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &y},
               {operations[pass].window, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &travel},
               {operations[pass].alpha, CUDNN_TYPE_FLOAT, 1, &alpha},
               {operations[pass].beta, CUDNN_TYPE_FLOAT, 1, &beta});
  return DESCRIBE(e, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
                  {CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &operation},
                  {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &library});
}

/* ---- The engine ---- */

/* A plain sum of products in a fixed order, in kernels that need no compiling. On fp32, tensor cores mean
 * tf32. Where they are allowed they are required, as the heuristics at times put a far slower engine first;
 * but small groups do better without. */
static bool is_acceptable(cudnn_engine *e, descriptor config, const conv_problem *p) {
  descriptor engine = create(e, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
  cudnnBackendBehaviorNote_t habits[CUDNN_BEHAVIOR_NOTE_TYPE_COUNT];
  query(e, config, (attribute){CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine});
  int64_t note_count = query(e, engine,
                             (attribute){CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                         CUDNN_NUMERICAL_NOTE_TYPE_COUNT, notes});
  int64_t habit_count = query(e, engine,
                              (attribute){CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                                          CUDNN_BEHAVIOR_NOTE_TYPE_COUNT, habits});
  bool has_tensor_cores = false;
  for (int64_t i = 0; i < note_count; i++) {
    if (notes[i] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE)
      has_tensor_cores = true;
    else if (notes[i] <=
             CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13) /* down-conversion, FFT, atomics, Winograd */
      return false;
  }
  for (int64_t i = 0; i < habit_count; i++)
    if (habits[i] == CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) return false;
  return !e->status &&
         (p->precision == PRECISION_FP32 ? !has_tensor_cores : has_tensor_cores || p->groups > 1);
}

/* The heuristics also list configurations that turn out not to fit the problem. */
static bool find_plan(cudnn_engine *e, cudnnHandle_t library, const conv_problem *p, conv_pass pass,
                      size_t *workspace_bytes) {
  const cudnnBackendHeurMode_t mode = CUDNN_HEUR_MODE_A;
  descriptor graph = describe_graph(e, library, p, pass), configs[MAX_CONFIGS];
  descriptor heuristics =
      DESCRIBE(e, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
               {CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &graph},
               {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode});
  for (int i = 0; i < MAX_CONFIGS; i++) configs[i] = create(e, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  int64_t count = query(e, heuristics,
                        (attribute){CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, MAX_CONFIGS,
                                    configs}),
          bytes = 0;
  for (int64_t i = 0; i < count; i++, e->status = CUDNN_STATUS_SUCCESS) {
    if (!is_acceptable(e, configs[i], p)) continue;
    e->plan =
        DESCRIBE(e, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                 {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &library},
                 {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &configs[i]});
    query(e, e->plan, (attribute){CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes});
    *workspace_bytes = (size_t)bytes;
    if (!e->status && bytes <= MAX_WORKSPACE_BYTES) return true;
  }
  return false;
}

static cudnn_engine *choose(cudnn_handle *handle, const conv_problem *problem, conv_pass pass,
                            size_t *workspace_bytes) {
  cudnn_engine *e = calloc(1, sizeof *e);
  if (!e) return NULL;
  e->next = handle->engines;
  handle->engines = e;
  return find_plan(e, handle->library, problem, pass, workspace_bytes) ? e : NULL;
}

static dt_status run(cudnn_handle *handle, const cudnn_engine *engine, void *x, void *filter, void *y,
                     void *workspace, void *stream) {
  CUDNN_TRY(cudnnSetStream(handle->library, stream));
  cudnn_engine call = {0};
  void *tensors[] = {x, filter, y};
  descriptor pack = DESCRIBE(&call, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
                             {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, 3, tensor_ids},
                             {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 3, tensors},
                             {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace});
  if (!call.status) call.status = cudnnBackendExecute(handle->library, engine->plan, pack);
  destroy_descriptors(&call);
  return cudnn_status(call.status, "cudnnBackendExecute");
}

static dt_status open_handle(cudnn_handle **handle) {
  cudnnHandle_t library;
  CUDNN_TRY(cudnnCreate(&library));
  *handle = calloc(1, sizeof **handle);
  if (!*handle) return DT_FAIL(DT_FAILED, "out of memory");
  (*handle)->library = library;
  return DT_OK;
}

static void close_handle(cudnn_handle *handle) {
  for (cudnn_engine *e; (e = handle->engines); free(e)) {
    handle->engines = e->next;
    destroy_descriptors(e);
  }
  cudnnDestroy(handle->library);
  free(handle);
}

const cudnn_module cudnn_functions = {open_handle, close_handle, choose, run};

/* Whole steps in double precision, written from kernels/stage.h and sharing no code with a backend.
 * Its parameters are in PyTorch's order, and finite differences check its gradient (test_reference.c). */
#pragma once

#include "kernels/backend.h"

/* How closely to follow a backend's arithmetic. */
typedef struct {
  bool bf16; /* round weights and stored activations to bf16, so that ReLU and pools decide as the backend
                does */
  /* Above zero, every close call goes the other way: a ReLU, a pool's choice or mae's sign that a relative
   * error of this size could turn. The change in the result is what such errors can excuse. */
  double doubt;
  bool rounds_before_bias; /* a convolution's sum is stored first, as a GPU's general path does */
} arithmetic;

typedef struct {
  int *sources;    /* [output pixels][fan in]: the input unit under each weight or pool cell, or -1 */
  double *sums;    /* [rows][units]: the operation's result */
  double *outputs; /* after activation and dropout */
  double *dy;      /* the loss's gradient at `outputs`, and later at `sums` */
  double *kept;    /* what dropout multiplied by */
  int *choices;    /* pools and copies: the input unit that gets the gradient, or -1 */
} reference_stage;

typedef struct {
  plan_spec spec;
  arithmetic arithmetic;
  double exchange_factor; /* what a sum over the ranks multiplies by */
  size_t parameters;
  double *state[PART_COUNT], *gradient, *block_start;

  /* The rows under way. */
  int rows;
  const row_descriptor *descriptors;
  const step_args *step; /* NULL in evaluation */
  double *inputs, *targets, *row_losses, *operands, *patches;
  reference_stage *stages;
} reference;

/* `spec`'s arrays must outlive it. The state starts at zero. Slabs are in host memory. */
reference *reference_create(const plan_spec *spec, arithmetic how, double exchange_factor);
void reference_destroy(reference *r);

/* A value as the backend stores it between stages. */
double reference_stored(const reference *r, double value);

/* The loss summed over the rows. The outputs are then the last stage's. `step` is NULL in evaluation. */
double reference_forward(reference *r, const slab *data, int64_t first_row, int rows, const step_args *step);
/* Fills r->gradient, after a forward pass with a step. */
void reference_backward(reference *r);
/* Forward, backward, exchange and update. Returns the loss as a launch records it. */
double reference_step(reference *r, const slab *data, const step_args *step);
void reference_block_begin(reference *r, double momentum);
void reference_block_end(reference *r, double momentum);

/* ---- reference_stages.c ---- */

/* The floats of r->patches that a stage needs. */
size_t reference_patch_floats(const stage *s, int rows);
int *reference_sources(const stage *s);
/* Fills stage i's sums from `inputs`, and for STAGE_ADD from those alone. */
void reference_operate(reference *r, int i, const double *inputs);
/* From the gradient at stage i's sums to r->gradient and, unless that is NULL, adds to `dx`. */
void reference_operate_back(reference *r, int i, const double *inputs, double *dx);
uint32_t reference_draw(const reference *r, uint32_t tag, int row, int unit);

/* ---- reference_norms.c: reference_operate and its backward pass, for those kinds ---- */

/* Batchnorm and layernorm. In training it also moves the running statistics. */
void reference_normalize(reference *r, int i, const double *x);
void reference_normalize_back(reference *r, int i, const double *x, double *dx);
void reference_lrn(reference *r, int i, const double *x);
void reference_lrn_back(reference *r, int i, const double *x, double *dx);

/* ---- reference_sequences.c: likewise ---- */

void reference_upconv(reference *r, int i, const double *x);
void reference_upconv_back(reference *r, int i, const double *x, double *dx);
void reference_gru(reference *r, int i, const double *x);
void reference_gru_back(reference *r, int i, const double *x, double *dx);

/* ---- For all ---- */

double root_mean_square(const double *values, size_t count);

/* Zeroed memory, or the end of the test. */
void *test_zeroed(size_t count, size_t item_bytes);
#define TEST_NEW(pointer, count) ((pointer) = test_zeroed((count), sizeof *(pointer)))

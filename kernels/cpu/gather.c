/* From a slab's frames to the first stage's input, and from its targets to rows of values. */
#include "base/random.h"
#include "kernels/cpu/executor.h"
#include "kernels/cpu/vector.h"

VECTORIZED static void widen(const uint8_t *restrict bytes, float *restrict values, size_t count) {
  for (size_t i = 0; i < count; i++) values[i] = bytes[i];
}

VECTORIZED static void normalize(const float *restrict values, const float *mean, const float *scale,
                                 float *restrict out, size_t count) {
  for (size_t i = 0; i < count; i++) out[i] = (values[i] - mean[i]) * scale[i];
}

/* A frame as floats: where it lies, or else in `spare`. */
static const float *read_frame(const pass *p, int32_t frame, float *spare) {
  size_t width = (size_t)p->plan->spec.gather.frame_width, offset = (size_t)frame * width;
  if (p->data->frame_type == DT_F32) return (const float *)p->data->frames + offset;
  widen((const uint8_t *)p->data->frames + offset, spare, width);
  return spare;
}

static void place_frame(const gather_spec *gather, const float *frame, float *out) {
  if (!gather->columns) {
    normalize(frame, gather->mean, gather->scale, out, (size_t)gather->frame_width);
    return;
  }
  for (int place = 0; place < gather->frame_width; place++) {
    int32_t column = gather->columns[place];
    out[place] = (frame[column] - gather->mean[column]) * gather->scale[column];
  }
}

static void estimate_noise(const pass *p, row_descriptor row, float *spare, float *estimate) {
  size_t width = (size_t)p->plan->spec.gather.frame_width;
  int32_t frames = row.high - row.low + 1;
  if (frames > NOISE_ESTIMATE_FRAMES) frames = NOISE_ESTIMATE_FRAMES;
  memset(estimate, 0, width * sizeof *estimate);
  for (int32_t i = 0; i < frames; i++) cpu_add(estimate, read_frame(p, row.low + i, spare), width);
  for (size_t column = 0; column < width; column++) estimate[column] /= (float)frames;
}

/* `scratch` holds two frames, of which only the noise estimate takes the second. */
static void gather_input(const pass *p, row_descriptor row, float *scratch, float *out) {
  const gather_spec *gather = &p->plan->spec.gather;
  for (int32_t frame = row.first; frame < row.first + gather->context; frame++) {
    int32_t inside = frame < row.low ? row.low : frame > row.high ? row.high : frame;
    if (gather->is_sequence && frame > row.high)
      memset(out, 0, (size_t)gather->frame_width * sizeof *out);
    else
      place_frame(gather, read_frame(p, gather->is_sequence ? frame : inside, scratch), out);
    out += gather->frame_width;
  }
  if (gather->noise_estimate) {
    float *estimate = scratch + gather->frame_width;
    estimate_noise(p, row, scratch, estimate);
    place_frame(gather, estimate, out);
  }
}

/* An image's pixels lie its channels apart, and a flat row's are neighbours, in a plane for each channel. */
static void augment_input(const pass *p, size_t row, const float *image, float *out) {
  const plan_spec *spec = &p->plan->spec;
  augmentation a = spec->gather.augment;
  random_block drawn = random_philox(spec->seed, 0, (uint32_t)p->step->global_row + (uint32_t)row,
                                     p->step->step, RANDOM_TAG(RANDOM_AUGMENT, 0));
  augment_choice choice = augment_choose(a, drawn.word);
  shape in = spec->stages[0].in;
  int pixel_step = in.height * in.width > 1 ? in.channels : 1;
  for (int plane = 0; plane < spec->gather.frame_width; plane += a.height * a.width * pixel_step)
    for (int y = 0; y < a.height; y++)
      for (int x = 0; x < a.width; x++) {
        int source = augment_source(a, choice, y, x);
        for (int c = 0; c < pixel_step; c++)
          *out++ = source == AUGMENT_BLANK ? 0 : image[plane + source * pixel_step + c];
      }
}

static void gather_target(const pass *p, size_t target, float *out) {
  const gather_spec *gather = &p->plan->spec.gather;
  size_t outputs = plan_target_floats(p->plan);
  if (p->data->target_type == DT_F32) {
    const float *values = (const float *)p->data->targets + target * outputs;
    if (p->plan->spec.loss == LOSS_COMPRESSED)
      memcpy(out, values, outputs * sizeof *out);
    else
      normalize(values, gather->target_mean, gather->target_scale, out, outputs);
    return;
  }
  int32_t label = ((const int32_t *)p->data->targets)[target];
  for (size_t i = 0; i < outputs; i++) out[i] = outputs == 1 ? (float)label : (float)(i == (size_t)label);
}

static void gather_task(const void *job, task self) {
  const pass *p = job;
  cpu_plan *plan = p->plan;
  size_t inputs = plan->nodes[0].inputs, frames = (size_t)plan_frames(&plan->spec);
  float *scratch = plan->workspaces[self.index].scratch;
  bool augments = p->step && augment_is_on(plan->spec.gather.augment);
  span rows = pass_share(p, self);
  for (size_t row = rows.first; row < span_end(rows); row++) {
    float *input = plan->gathered + row * inputs;
    gather_input(p, p->descriptors[row], scratch, augments ? scratch + inputs : input);
    if (augments) augment_input(p, row, scratch + inputs, input);
    cpu_dropout(p, &plan->spec.gather.dropout, row, (span){0, inputs}, input);
    for (size_t t = 0; p->data->targets && t < pass_live_frames(p, row); t++)
      gather_target(p, (size_t)p->descriptors[row].target + t,
                    plan->targets + (row * frames + t) * plan_target_floats(plan));
  }
}

void cpu_gather(const pass *p) { pass_run(p, p->plan->nodes[0].inputs * VALUE_OPERATIONS, gather_task, p); }

/* Local response normalisation. With base[c] = k + alpha / size * the sum of x^2 over c's window,
 *
 *   z = x base^-beta      dx[c] = dy[c] base[c]^-beta - 2 beta alpha / size * x[c] * the sum of dy z / base,
 *
 * the last sum being over the channels whose windows hold c. A thread takes a Vec8, and reads its neighbours
 * through L1. dgrad is two kernels: the first leaves the terms of that sum, in fp32. */
#include "kernels/cuda/layers/layers.cuh"

namespace {

/* For each channel c of the Vec8, the sum of term(value) over its pixel's channels c - before .. c + after.
 */
template <class Term>
__device__ Vec8 window_sums(const Tensor &values, Coord coord, int before, int after, Term term) {
  const int first = max(coord.channel - before, 0) / VEC * VEC,
            end = min(coord.channel + VEC + after, values.channels);
  Vec8 sums = {};
  for (int channel = first; channel < end; channel += VEC) {
    const Vec8 v = values.load(values.index({coord.row, coord.pixel, channel}));
#pragma unroll
    for (int j = 0; j < VEC; j++)
#pragma unroll
      for (int i = 0; i < VEC; i++) {
        const int ahead = channel - coord.channel + j - i;
        if (ahead >= -before && ahead <= after) sums[i] += term(v[j]);
      }
  }
  return sums;
}

struct Response {
  int before, after; /* a window's channels on either side of its own */
  float k, weight, beta;

  explicit Response(const response_norm &lrn)
      : before(lrn.size / 2), after((lrn.size - 1) / 2), k(float(lrn.k)), weight(float(lrn.alpha / lrn.size)),
        beta(float(lrn.beta)) {}

  __device__ Vec8 bases(const Tensor &x, Coord coord) const {
    Vec8 v = window_sums(x, coord, before, after, [](float value) { return value * value; });
#pragma unroll
    for (int i = 0; i < VEC; i++) v[i] = fmaf(weight, v[i], k);
    return v;
  }
};

__global__ void __launch_bounds__(BLOCK_THREADS)
    lrn_forward_kernel(Response lrn, Tensor x, ForwardEpilogue epilogue) {
  const Coord coord = x.coord(item_index());
  await_previous_kernel();
  if (coord.row >= x.rows) return;
  const Vec8 bases = lrn.bases(x, coord);
  Vec8 z = x.load(x.index(coord));
#pragma unroll
  for (int i = 0; i < VEC; i++) z[i] *= __powf(bases[i], -lrn.beta);
  epilogue.store(coord, z);
}

__global__ void __launch_bounds__(BLOCK_THREADS)
    lrn_terms_kernel(Response lrn, Tensor x, Array dy, Array terms) {
  const Coord coord = x.coord(item_index());
  await_previous_kernel();
  if (coord.row >= x.rows) return;
  const size_t at = x.index(coord);
  const Vec8 bases = lrn.bases(x, coord), values = x.load(at);
  Vec8 v = dy.load(at);
#pragma unroll
  for (int i = 0; i < VEC; i++) v[i] *= values[i] * __powf(bases[i], -lrn.beta) / bases[i];
  terms.store_full_sectors(at, v);
}

/* In the padding x and dy are zero, and so is dx. */
__global__ void __launch_bounds__(BLOCK_THREADS)
    lrn_dgrad_kernel(Response lrn, Tensor x, Array dy, Tensor terms, BackwardEpilogue epilogue) {
  const Coord coord = x.coord(item_index());
  await_previous_kernel();
  if (coord.row >= x.rows) return;
  const Vec8 bases = lrn.bases(x, coord), values = x.load(x.index(coord));
  const Vec8 sums = window_sums(terms, coord, lrn.after, lrn.before, [](float term) { return term; });
  Vec8 dx = dy.load(x.index(coord));
#pragma unroll
  for (int i = 0; i < VEC; i++)
    dx[i] = dx[i] * __powf(bases[i], -lrn.beta) - 2.f * lrn.beta * lrn.weight * values[i] * sums[i];
  epilogue.store(coord, dx);
}

class Lrn : public Layer {
public:
  Lrn(Plan &plan, int index)
      : index(index), lrn(plan.stages[index].lrn),
        terms(shaped(plan.stages[index].in, plan.spec.rows, DT_F32)) {
    if (plan.needs_dgrad(index)) terms.data = plan.allocate<float>(terms.size());
  }

  dt_status forward(const Context &context) override {
    const Tensor &x = context.x(index);
    return launch(context.stream, grid_over(x.size() / VEC), lrn_forward_kernel, lrn, x,
                  context.forward_epilogue(index));
  }

  dt_status dgrad(const Context &context) override {
    const Tensor &x = context.x(index), &dy = context.dy(index);
    const Grid grid = grid_over(x.size() / VEC);
    DT_TRY(launch(context.stream, grid, lrn_terms_kernel, lrn, x, dy, terms));
    return launch(context.stream, grid, lrn_dgrad_kernel, lrn, x, dy, terms, context.dgrad_epilogue(index));
  }

private:
  int index;
  Response lrn;
  Tensor terms;
};

} // namespace

std::unique_ptr<Layer> make_lrn(Plan &plan, int stage) { return std::make_unique<Lrn>(plan, stage); }

/* The kernel of small_net.cuh. */
#include "kernels/cuda/image/small_net.cuh"

#define STAMP()                                                                                              \
  if (net.stamps && threadIdx.x == 0) stamps[stamp_count++ & 63] = int(clock())
__shared__ int stamp_count, stamps[64];

namespace {

extern __shared__ uint4 memory[];

template <class T = float>
__device__ T *word(int offset) {
  return reinterpret_cast<T *>(reinterpret_cast<float *>(memory) + offset);
}

__device__ float float_at_byte(int offset) {
  return *reinterpret_cast<const float *>(reinterpret_cast<const char *>(memory) + offset);
}

__device__ Array floats(int offset) { return {word(offset), DT_F32}; }

template <class Each>
__device__ void for_items(int count, Each each) {
#pragma unroll 1
  for (int item = threadIdx.x; item < count; item += SMALL_NET_THREADS) each(item);
}

/* ---- Products ---- */

/* A float as the sum of two tf32 numbers. The tensor cores ignore the last 13 bits of each. */
struct Halves {
  uint32_t high, low;
};

__device__ Halves halve(float value) {
  const uint32_t bits = __float_as_uint(value);
  return {bits, __float_as_uint(value - __uint_as_float(bits & 0xFFFFE000u))};
}

/* sums[16][8] += a[16][8] b[8][8], by a warp. With g = lane / 4 and t = lane % 4, a lane holds rows g and g +
 * 8 of k = t and then of k = t + 4; column g of the same k; and columns 2 t and 2 t + 1 of the same rows. */
__device__ void multiply_tf32(float (&sums)[4], uint4 a, uint2 b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#endif
}

/* Three tf32 products keep 20 of fp32's 24 bits, and need far fewer loads than its multiply-adds. */
struct PreciseSums {
  float large[4], small[4];

  __device__ void add(const Halves (&a)[4], const Halves (&b)[2]) {
    multiply_tf32(small, {a[0].low, a[1].low, a[2].low, a[3].low}, {b[0].high, b[1].high});
    multiply_tf32(large, {a[0].high, a[1].high, a[2].high, a[3].high}, {b[0].high, b[1].high});
    multiply_tf32(small, {a[0].high, a[1].high, a[2].high, a[3].high}, {b[0].low, b[1].low});
  }
  __device__ float2 pair(int half) const {
    return {large[2 * half] + small[2 * half], large[2 * half + 1] + small[2 * half + 1]};
  }
};

__device__ void multiply_tile(const TableProduct &product, int split, int first_row, int first_column) {
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, column = (first_column + g) * product.n_step;
  const int2 *terms = word<int2>(product.terms);
  int rows[4];
#pragma unroll
  for (int i = 0; i < 4; i++) rows[i] = word<int>(product.rows)[first_row + g + 8 * i];

  PreciseSums sums[2] = {};
  int k = split * OCTET + t;
  int2 next[] = {terms[k], terms[k + 4]};
#pragma unroll 1
  for (; k - t < product.k; k += product.splits * OCTET) {
    const int2 near = next[0], far = next[1];
    const int ahead = k - t + product.splits * OCTET < product.k ? k + product.splits * OCTET : k;
    next[0] = terms[ahead], next[1] = terms[ahead + 4];
    const float weights[] = {float_at_byte(near.y + column), float_at_byte(far.y + column)};
    const Halves b[] = {halve(k < product.k ? weights[0] : 0.f), halve(k + 4 < product.k ? weights[1] : 0.f)};
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const int upper = rows[2 * i], lower = rows[2 * i + 1];
      sums[i].add({halve(float_at_byte(upper + near.x)), halve(float_at_byte(lower + near.x)),
                   halve(float_at_byte(upper + far.x)), halve(float_at_byte(lower + far.x))},
                  b);
    }
  }

#pragma unroll
  for (int i = 0; i < 4; i++)
    if (const int row = first_row + g + 8 * i; row < product.m)
      *word<float2>(product.sums + (split * product.m + row) * product.n + first_column + 2 * t) =
          sums[i / 2].pair(i % 2);
}

/* `warp` says which tiles this warp takes. */
__device__ void multiply(const TableProduct product, int warp) {
#pragma unroll 1
  for (int task = warp; task < product.tiles.value * product.splits; task += SMALL_NET_WARPS) {
    const auto [split, tile] = product.tiles.split(task);
    const auto [down, across] = product.octets.split(tile);
    multiply_tile(product, split, down * TableProduct::TILE_ROWS, across * OCTET);
  }
}

__device__ Octet sum_of_splits(const TableProduct &product, int octet) {
  const int first = product.sums + octet * OCTET, size = product.m * product.n;
  Octet sum = floats(first).load(0);
#pragma unroll 4
  for (int split = 1; split < product.splits; split++) sum += floats(first + split * size).load(0);
  return sum;
}

/* ---- Octets of tensors ---- */

/* Calls each(place, octet) over a tensor, by the whole block. */
template <class Each>
__device__ void for_places(const SmallTensor &tensor, Each each) {
  for_items(tensor.octets, [&](int octet) {
    const auto [pixel, group] = tensor.pixel_octets.split(octet);
    each(Place{0, pixel, group * OCTET}, octet);
  });
}

__device__ Tensor as_tensor(const SmallTensor &t) { /* of a single row, which needs no count of pixels */
  return {floats(t.values), 1, 0, t.channels, t.pixel_octets.value * OCTET};
}

__device__ void spread(Planes planes, int channels, Place place, const Octet &values) {
  if (!planes.places) return;
  float *to = word(word<int>(planes.places)[place.pixel] + place.channel * planes.plane);
#pragma unroll
  for (int i = 0; i < OCTET; i++)
    if (place.channel + i < channels) to[i * planes.plane] = values[i];
}

/* Calls use(tap, octet) for the octets of `other` that `place` is linked to. */
template <class Use>
__device__ void for_links(Links links, Place place, const SmallTensor &other, Use use) {
#pragma unroll 2
  for (int i = 0; i < links.count; i++) {
    const int link = word<int>(links.table)[place.pixel * links.count + i];
    use(link & 0xFF, (link >> 8) * other.pixel_octets.value + place.channel / OCTET);
  }
}

__device__ Octet pool_window(const SmallStage &s, const SmallTensor &in, Place place, int octet,
                             Draws draws) {
  auto cells = [&](auto use) {
    for_links(s.cells, place, in, [&](int tap, int cell) { use(tap, floats(in.values).load(cell * OCTET)); });
  };
  if (s.kind == STAGE_AVGPOOL) return pool_average(cells, s.share);
  draws.tag = s.pool_tag;
  const Pooled pooled = s.kind == STAGE_MAXPOOL
                            ? pool_maximum(cells, -INFINITY)
                            : pool_by_lot(cells, draws.of(0, place.pixel * in.channels + place.channel));
  word<Choices<8>>(s.choices)[octet] = Choices<8>::of(pooled);
  return pooled.value;
}

__device__ Octet pool_errors(const SmallStage &s, Place place) {
  Octet sum = {};
  for_links(s.windows, place, s.out, [&](int tap, int window) {
    const Octet errors = floats(s.out.values).load(window * OCTET);
    if (s.kind == STAGE_AVGPOOL)
      sum += errors;
    else
      word<Choices<8>>(s.choices)[window].route(tap, errors, sum);
  });
#pragma unroll
  for (int i = 0; i < OCTET; i++) sum[i] *= s.share;
  return sum;
}

/* ---- The phases of a row, by the whole block. `step` names that row as its first. ---- */

__device__ bool has_weights(const SmallStage &s) { return s.kind == STAGE_CONV || s.kind == STAGE_DENSE; }

__device__ Dropout dropout_in(const SmallStage &s, const step_args &step) {
  Dropout dropout = s.dropout;
  dropout.draws.step = &step;
  return dropout;
}

/* The first stage has weights, so only others look below themselves. */
__device__ void forward(const SmallNet &net, const SmallStage *s, const step_args &step) {
  if (has_weights(*s)) {
    multiply(s->forward, threadIdx.x / 32);
    __syncthreads();
    STAMP();
  }
  const SmallTensor out = s->out;
  const Activate sink = {as_tensor(out), {}, 0, s->function, dropout_in(*s, step)};
  for_places(out, [&](Place place, int octet) {
    const Octet sum = has_weights(*s) ? sum_of_splits(s->forward, octet)
                                      : pool_window(*s, s[-1].out, place, octet, sink.dropout.draws);
    const Octet values = sink.finish(place, sum, {});
    sink.out.store(octet * OCTET, values);
    spread(out.value_planes, out.channels, place, values);
  });
}

/* By one warp. */
__device__ float turn(const SmallNet &net, const SmallTensor &out, float row_weight) {
  float *outputs = word(out.values);
  return net.loss.of_row(outputs, word(net.targets), [&](int j, float error) {
    const Planes planes = out.error_planes;
    outputs[j] = error * row_weight;
    if (planes.places) *word(*word<int>(planes.places) + j * planes.plane) = outputs[j];
  });
}

/* From the block's far end, which pass_errors leaves idle. */
__device__ void add_gradient(const SmallStage &s) {
  const TableProduct product = s.gradient;
  const int pitch = s.pitch;
#pragma unroll 1
  for (int octet = SMALL_NET_THREADS - 1 - threadIdx.x; octet < product.m * product.octets.value;
       octet += SMALL_NET_THREADS) {
    const auto [k, group] = product.octets.split(octet);
    float *gradient = word(word<int>(s.gradients)[k] + group * OCTET * pitch);
    Octet total = sum_of_splits(product, octet);
#pragma unroll
    for (int i = 0; i < OCTET; i++) total[i] += gradient[i * pitch];
#pragma unroll
    for (int i = 0; i < OCTET; i++) gradient[i * pitch] = total[i];
  }
}

__device__ void pass_errors(const SmallStage &s, const SmallStage &below, const step_args &step) {
  const SmallTensor in = below.out;
  const Backpropagate sink = {as_tensor(in), floats(in.values), below.function, dropout_in(below, step)};
  for_places(in, [&](Place place, int octet) {
    const Raw values = sink.values.fetch(octet * OCTET);
    const Octet sum = has_weights(s) ? sum_of_splits(s.backward, octet) : pool_errors(s, place);
    const Octet errors = sink.finish(place, sum, values);
    sink.out.store(octet * OCTET, errors);
    spread(in.error_planes, in.channels, place, errors);
  });
}

__device__ void backward(const SmallNet &net, const SmallStage *s, bool lowest, const step_args &step) {
  if (has_weights(*s)) {
    const int warp = threadIdx.x / 32;
    if (!lowest) multiply(s->backward, warp);
    multiply(s->gradient, SMALL_NET_WARPS - 1 - warp);
    __syncthreads();
    STAMP();
    add_gradient(*s);
  }
  if (!lowest) pass_errors(*s, s[-1], step);
}

__device__ void carry(const SmallNet &net, const step_args &step, float *loss) {
  const SmallStage *stages = word<SmallStage>(0);
  for (int i = 0; i < net.stages; i++) {
    forward(net, stages + i, step);
    __syncthreads();
    STAMP();
  }
  if (threadIdx.x < 32) *loss = turn(net, stages[net.stages - 1].out, step.row_weight);
  for (int i = net.stages - 1; i >= 0; i--) {
    __syncthreads();
    STAMP();
    backward(net, stages + i, i == 0, step);
  }
}

/* ---- In and out ---- */

__device__ void load_row(const SmallNet &net, const SmallStep &work, int row) {
  const Tensor input = work.input.slice(row, 1), targets = work.targets.slice(row, 1);
  for_places(net.input, [&](Place place, int octet) {
    spread(net.input.value_planes, input.channels, place, input.load(octet * OCTET));
  });
  for_items(net.loss.outputs, [&](int j) { word(net.targets)[j] = targets.load_one(j); });
}

__device__ void load_parameters(const SmallNet &net, const Weights &weights) {
  for_items(net.parts.size / OCTET, [&](int octet) {
    const Octet values = weights.load(octet * OCTET);
    const int2 home = word<int2>(net.homes)[octet];
    if (home.y == 1) return floats(home.x).store(0, values);
#pragma unroll
    for (int i = 0; i < OCTET; i++) *word(home.x + i * home.y) = values[i];
  });
}

__device__ void store_gradients(const SmallNet &net) {
  const Array part = {net.parts.values + blockIdx.x * net.parts.size, DT_F32};
  for_items(net.parts.size / OCTET, [&](int octet) {
    const int2 home = word<int2>(net.homes)[octet];
    if (home.y == 1) return part.store(octet * OCTET, floats(home.x + net.to_gradient).load(0));
    Octet values;
#pragma unroll
    for (int i = 0; i < OCTET; i++) values[i] = *word(home.x + net.to_gradient + i * home.y);
    part.store(octet * OCTET, values);
  });
}

/* The kernel before this one usually updates the weights, and all else is loaded while it does. */
__global__ void __launch_bounds__(SMALL_NET_THREADS, 1) carry_rows(SmallNet net, SmallStep work) {
  if (threadIdx.x == 0) stamp_count = 0;
  STAMP();
#pragma unroll 4
  for (int i = threadIdx.x; i < net.constant_words / 4; i += SMALL_NET_THREADS) memory[i] = net.constants[i];
  for_items((net.words - net.constant_words) / 4, [&](int i) { word<uint4>(net.constant_words)[i] = {}; });
  if (work.just_gathered) await_previous_kernel();
  const step_args first = *work.step;
  __syncthreads();
  STAMP();

  for (int row = blockIdx.x; row < work.input.rows; row += gridDim.x) {
    load_row(net, work, row);
    if (row == blockIdx.x) {
      STAMP();
      await_previous_kernel();
      STAMP();
      load_parameters(net, work.weights);
    }
    __syncthreads();
    STAMP();
    step_args step = first;
    step.global_row += row;
    if (row < step.rows)
      carry(net, step, work.row_losses + row);
    else
      work.row_losses[row] = 0.f;
  }
  __syncthreads();
  STAMP();
  store_gradients(net);
  STAMP();
  if (net.stamps && blockIdx.x == 0 && threadIdx.x == 0)
    for (int i = 0; i < stamp_count; i++) net.stamps[i] = stamps[i];
}

} // namespace

dt_status small_net_rows(const Lane &lane, const SmallNet &net, const SmallStep &step) {
  const Grid grid = {unsigned(net.parts.count), SMALL_NET_THREADS, net.words * sizeof(float)};
  return launch(lane, grid, carry_rows, net, step);
}

/* The kernel of small_net.cuh. */
#include "kernels/cuda/fused/small_net.cuh"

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

/* Calls use(item, fetch(item)), with several fetches from global memory in flight. */
template <class Fetch, class Use>
__device__ void for_fetched(int count, Fetch fetch, Use use) {
  enum { IN_FLIGHT = 3 };
#pragma unroll 1
  for (int first = threadIdx.x; first < count; first += IN_FLIGHT * SMALL_NET_THREADS) {
    decltype(fetch(0)) fetched[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) fetched[i] = fetch(min(first + i * SMALL_NET_THREADS, count - 1));
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++)
      if (first + i * SMALL_NET_THREADS < count) use(first + i * SMALL_NET_THREADS, fetched[i]);
  }
}

/* ---- Products ---- */

/* sums[16][8] += a[16][8] b[8][8], by a warp; the last 13 bits of a and b are ignored. With g = lane / 4 and
 * t = lane % 4, a lane holds rows g and g + 8 of k = t and then of k = t + 4; column g of the same k; and
 * columns 2 t and 2 t + 1 of the same rows. */
__device__ void multiply_tf32(float4 &sums, float4 a, float2 b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
      : "r"(__float_as_uint(a.x)), "r"(__float_as_uint(a.y)), "r"(__float_as_uint(a.z)),
        "r"(__float_as_uint(a.w)), "r"(__float_as_uint(b.x)), "r"(__float_as_uint(b.y)));
#endif
}

/* What multiply_tf32 ignores. Two more products with these keep 20 of fp32's 24 bits, and still need far
 * fewer loads than plain multiply-adds would. */
__device__ float rest(float value) { return value - __uint_as_float(__float_as_uint(value) & 0xFFFFE000u); }

template <bool PRECISE>
__device__ void multiply_tile(const TableGemm &gemm, int split, int first_row, int first_column) {
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, column = (first_column + g) * gemm.n_step;
  const int4 rows = word<int4>(gemm.rows + first_row)[g];
  float4 sums[2] = {}, rests[2] = {};
#pragma unroll 2
  for (int step = split; step < gemm.steps; step += gemm.splits) {
    const int4 terms = word<int4>(gemm.terms)[step * 4 + t];
    const float2 b = {float_at_byte(terms.y + column), float_at_byte(terms.w + column)};
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const int upper = i ? rows.z : rows.x, lower = i ? rows.w : rows.y;
      const float4 a = {float_at_byte(upper + terms.x), float_at_byte(lower + terms.x),
                        float_at_byte(upper + terms.z), float_at_byte(lower + terms.z)};
      multiply_tf32(sums[i], a, b);
      if (!PRECISE) continue;
      multiply_tf32(rests[i], {rest(a.x), rest(a.y), rest(a.z), rest(a.w)}, b);
      multiply_tf32(rests[i], a, {rest(b.x), rest(b.y)});
    }
  }

  float *corner = word(gemm.sums + (split * gemm.m + first_row + g) * gemm.n + first_column + 2 * t);
#pragma unroll
  for (int i = 0; i < 4; i++) {
    auto pair = [&](float4 of) { return i % 2 ? float2{of.z, of.w} : float2{of.x, of.y}; };
    const float2 sum = pair(sums[i / 2]), more = pair(rests[i / 2]);
    if (first_row + g + 8 * i < gemm.m)
      *reinterpret_cast<float2 *>(corner + 8 * i * gemm.n) =
          PRECISE ? float2{sum.x + more.x, sum.y + more.y} : sum;
  }
}

/* `warp` says which tiles this warp takes. */
template <bool PRECISE>
__device__ void multiply(const TableGemm gemm, int warp) {
#pragma unroll 1
  for (int task = warp; task < gemm.tiles.value * gemm.splits; task += SMALL_NET_WARPS) {
    const auto [split, tile] = gemm.tiles.divmod(task);
    const auto [down, across] = gemm.vecs.divmod(tile);
    multiply_tile<PRECISE>(gemm, split, down * TableGemm::TILE_ROWS, across * VEC);
  }
}

__device__ Vec8 sum_of_splits(const TableGemm &gemm, int vec) {
  const int first = gemm.sums + vec * VEC, size = gemm.m * gemm.n;
  Vec8 sum = floats(first).load(0);
#pragma unroll 4
  for (int split = 1; split < gemm.splits; split++) sum += floats(first + split * size).load(0);
  return sum;
}

/* ---- Octets of tensors ---- */

/* Calls each(place, vec) over a tensor, by the whole block. */
template <class Each>
__device__ void for_places(const SmallTensor &tensor, Each each) {
  for_items(tensor.vecs, [&](int vec) {
    const auto [pixel, group] = tensor.pixel_vecs.divmod(vec);
    each(Coord{0, pixel, group * VEC}, vec);
  });
}

__device__ Tensor as_tensor(const SmallTensor &t) { /* of a single row, which needs no count of pixels */
  return {floats(t.values), 1, 0, t.channels, t.pixel_vecs.value * VEC};
}

__device__ void spread(Planes planes, int channels, Coord place, const Vec8 &values) {
  if (!planes.places) return;
  float *to = word(word<int>(planes.places)[place.pixel] + place.channel * planes.plane);
#pragma unroll
  for (int i = 0; i < VEC; i++)
    if (place.channel + i < channels) to[i * planes.plane] = values[i];
}

/* Calls use(tap, vec) for the vecs of `other` that `place` is linked to. */
template <class Use>
__device__ void for_links(Links links, Coord place, const SmallTensor &other, Use use) {
#pragma unroll 2
  for (int i = 0; i < links.count; i++) {
    const int link = word<int>(links.table)[place.pixel * links.count + i];
    use(link & 0xFF, (link >> 8) * other.pixel_vecs.value + place.channel / VEC);
  }
}

__device__ Vec8 pool_window(const SmallStage &s, const SmallTensor &in, Coord place, int vec,
                            PhiloxDraws draws) {
  auto cells = [&](auto use) {
    for_links(s.cells, place, in, [&](int tap, int cell) { use(tap, floats(in.values).load(cell * VEC)); });
  };
  if (s.kind == STAGE_AVGPOOL) return pool_average(cells, s.share);
  draws.tag = s.pool_tag;
  const Pooled pooled = s.kind == STAGE_MAXPOOL
                            ? pool_maximum(cells, -INFINITY)
                            : pool_by_lot(cells, draws.of(0, place.pixel * in.channels + place.channel));
  word<Choices<8>>(s.choices)[vec] = Choices<8>::of(pooled);
  return pooled.value;
}

__device__ Vec8 pool_errors(const SmallStage &s, Coord place) {
  Vec8 sum = {};
  for_links(s.windows, place, s.out, [&](int tap, int window) {
    const Vec8 errors = floats(s.out.values).load(window * VEC);
    if (s.kind == STAGE_AVGPOOL)
      sum += errors;
    else
      word<Choices<8>>(s.choices)[window].route(tap, errors, sum);
  });
#pragma unroll
  for (int i = 0; i < VEC; i++) sum[i] *= s.share;
  return sum;
}

/* ---- The phases of a row, by the whole block. `step` names that row as its first. ---- */

__device__ Dropout dropout_in(const SmallStage &s, const step_args &step) {
  Dropout dropout = s.dropout;
  dropout.draws.step = &step;
  return dropout;
}

/* The first stage has weights, so only others look below themselves. */
template <bool PRECISE>
__device__ void forward(const SmallStage *s, const step_args &step) {
  if (s->weighted) {
    multiply<PRECISE>(s->forward, threadIdx.x / 32);
    __syncthreads();
  }
  const SmallTensor out = s->out;
  const ForwardEpilogue epilogue = {as_tensor(out), {}, 0, s->function, dropout_in(*s, step), nullptr};
  for_places(out, [&](Coord place, int vec) {
    const Vec8 sum = s->weighted ? sum_of_splits(s->forward, vec)
                                 : pool_window(*s, s[-1].out, place, vec, epilogue.dropout.draws);
    const Vec8 values = epilogue.apply(place, sum, {});
    epilogue.out.store(vec * VEC, values);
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
  const TableGemm gemm = s.gradient;
  const int pitch = s.pitch;
#pragma unroll 1
  for (int vec = SMALL_NET_THREADS - 1 - threadIdx.x; vec < gemm.m * gemm.vecs.value;
       vec += SMALL_NET_THREADS) {
    const auto [k, group] = gemm.vecs.divmod(vec);
    float *gradient = word(word<int>(s.gradients)[k] + group * VEC * pitch);
    Vec8 total = sum_of_splits(gemm, vec);
#pragma unroll
    for (int i = 0; i < VEC; i++) total[i] += gradient[i * pitch];
#pragma unroll
    for (int i = 0; i < VEC; i++) gradient[i * pitch] = total[i];
  }
}

__device__ void pass_errors(const SmallStage &s, const SmallStage &below, const step_args &step) {
  const SmallTensor in = below.out;
  const BackwardEpilogue epilogue = {as_tensor(in), floats(in.values), below.function,
                                     dropout_in(below, step)};
  for_places(in, [&](Coord place, int vec) {
    const RawVec8 values = epilogue.kept.fetch(vec * VEC);
    const Vec8 sum = s.weighted ? sum_of_splits(s.backward, vec) : pool_errors(s, place);
    const Vec8 errors = epilogue.apply(place, sum, values);
    epilogue.out.store(vec * VEC, errors);
    spread(in.error_planes, in.channels, place, errors);
  });
}

template <bool PRECISE>
__device__ void backward(const SmallStage *s, bool lowest, const step_args &step) {
  if (s->weighted) {
    const int warp = threadIdx.x / 32;
    if (!lowest) multiply<PRECISE>(s->backward, warp);
    multiply<PRECISE>(s->gradient, SMALL_NET_WARPS - 1 - warp);
    __syncthreads();
    add_gradient(*s);
  }
  if (!lowest) pass_errors(*s, s[-1], step);
}

template <bool PRECISE>
__device__ void carry(const SmallNet &net, const step_args &step, float *loss) {
  const SmallStage *stages = word<SmallStage>(0);
  for (int i = 0; i < net.stages; i++) {
    forward<PRECISE>(stages + i, step);
    __syncthreads();
  }
  if (threadIdx.x < 32) *loss = turn(net, stages[net.stages - 1].out, step.row_weight);
  for (int i = net.stages - 1; i >= 0; i--) {
    __syncthreads();
    backward<PRECISE>(stages + i, i == 0, step);
  }
}

/* ---- In and out ---- */

__device__ void load_row(const SmallNet &net, const SmallStep &work, int row) {
  const Tensor input = work.input.slice(row, 1);
  const float *targets = static_cast<const float *>(work.targets.slice(row, 1).data);
  const float first_target = targets[min(int(threadIdx.x), net.loss.outputs - 1)]; /* flies with the input */
  for_fetched(
      net.input.vecs, [&](int vec) { return input.fetch(vec * VEC); },
      [&](int vec, const RawVec8 &raw) {
        const auto [pixel, group] = net.input.pixel_vecs.divmod(vec);
        spread(net.input.value_planes, input.channels, {0, pixel, group * VEC}, input.decode(raw));
      });
  for_items(net.loss.outputs,
            [&](int j) { word(net.targets)[j] = j == threadIdx.x ? first_target : targets[j]; });
}

__device__ void load_parameters(const SmallNet &net, const Weights &weights) {
  for_fetched(
      net.parts.size / VEC, [&](int vec) { return weights.fetch(vec * VEC); },
      [&](int vec, const RawVec8 &raw) {
        const Vec8 values = weights.decode(raw);
        const int2 home = word<int2>(net.homes)[vec];
        if (home.y == 1) return floats(home.x).store(0, values);
#pragma unroll
        for (int i = 0; i < VEC; i++) *word(home.x + i * home.y) = values[i];
      });
}

/* Half a vec8 a thread, so that a warp's store fills whole sectors. */
__device__ void store_gradients(const SmallNet &net) {
  float4 *part = reinterpret_cast<float4 *>(net.parts.values + blockIdx.x * net.parts.size);
  for_items(net.parts.size / 4, [&](int half) {
    const int2 home = word<int2>(net.homes)[half / 2];
    const float *from = word(home.x + net.to_gradient + half % 2 * 4 * home.y);
    part[half] = home.y == 1 ? *reinterpret_cast<const float4 *>(from)
                             : float4{from[0], from[home.y], from[2 * home.y], from[3 * home.y]};
  });
}

/* The kernel before this one usually updates the weights, and all else is loaded while it does. That is safe
 * ahead of await_previous_kernel: the constants never change, and the args, input and targets come from the
 * gather or before it, which has finished unless it is the previous kernel itself. */
template <bool PRECISE>
__global__ void __launch_bounds__(SMALL_NET_THREADS, 1) carry_rows(SmallNet net, SmallStep work) {
  for_fetched(
      net.constant_words / VEC,
      [&](int vec) {
        return RawVec8{net.constants[vec], net.constants[net.constant_words / VEC + vec]};
      },
      [&](int vec, const RawVec8 &raw) {
        memory[vec] = raw.first, memory[net.constant_words / VEC + vec] = raw.second;
      });
  for_items((net.words - net.constant_words) / 4, [&](int i) { word<uint4>(net.constant_words)[i] = {}; });
  if (work.just_gathered) await_previous_kernel();
  const step_args first = *work.step;
  __syncthreads();

  for (int row = blockIdx.x; row < work.input.rows; row += gridDim.x) {
    load_row(net, work, row);
    if (row == blockIdx.x) {
      await_previous_kernel();
      load_parameters(net, work.weights);
    }
    __syncthreads();
    step_args step = first;
    step.global_row += row;
    if (row < step.rows)
      carry<PRECISE>(net, step, work.row_losses + row);
    else
      work.row_losses[row] = 0.f;
  }
  __syncthreads();
  store_gradients(net);
}

} // namespace

dt_status small_net_rows(const Stream &stream, const SmallNet &net, const SmallStep &step) {
  const Grid grid = {unsigned(net.parts.count), SMALL_NET_THREADS, net.words * sizeof(float)};
  return launch(stream, grid, net.precise ? carry_rows<true> : carry_rows<false>, net, step);
}

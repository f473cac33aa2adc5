/* The megakernel of small_net_kernel.cuh: mma.sync GEMMs whose operands are addressed through tables, with
 * the usual epilogues. */
#include "kernels/cuda/fused/small_net_kernel.cuh"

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

/* ---- GEMMs ---- */

/* sums[16][8] += a[16][8] b[8][8], by a warp; the last 13 bits of a and b are ignored. With g = lane / 4 and
 * t = lane % 4, a lane holds rows g and g + 8 of k = t and then of k = t + 4; column g of the same k; and
 * columns 2 t and 2 t + 1 of the same rows. */
__device__ void mma_tf32(float4 &sums, float4 a, float2 b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
      : "r"(__float_as_uint(a.x)), "r"(__float_as_uint(a.y)), "r"(__float_as_uint(a.z)),
        "r"(__float_as_uint(a.w)), "r"(__float_as_uint(b.x)), "r"(__float_as_uint(b.y)));
#endif
}

/* What mma_tf32 ignores. This is 3xTF32: two more MMAs with these keep 20 of fp32's 24 bits, and still need
 * far fewer loads than plain multiply-adds would. */
__device__ float tf32_residual(float value) {
  return value - __uint_as_float(__float_as_uint(value) & 0xFFFFE000u);
}

template <bool PRECISE>
__device__ void gemm_tile(const TableGemm &gemm, int split, int first_row, int first_column) {
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, column = (first_column + g) * gemm.n_step;
  const int4 rows = word<int4>(gemm.rows + first_row)[g];
  float4 sums[2] = {}, corrections[2] = {};
#pragma unroll 2
  for (int step = split; step < gemm.steps; step += gemm.splits) {
    const int4 terms = word<int4>(gemm.terms)[step * 4 + t];
    const float2 b = {float_at_byte(terms.y + column), float_at_byte(terms.w + column)};
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const int upper = i ? rows.z : rows.x, lower = i ? rows.w : rows.y;
      const float4 a = {float_at_byte(upper + terms.x), float_at_byte(lower + terms.x),
                        float_at_byte(upper + terms.z), float_at_byte(lower + terms.z)};
      mma_tf32(sums[i], a, b);
      if (!PRECISE) continue;
      mma_tf32(corrections[i],
               {tf32_residual(a.x), tf32_residual(a.y), tf32_residual(a.z), tf32_residual(a.w)}, b);
      mma_tf32(corrections[i], a, {tf32_residual(b.x), tf32_residual(b.y)});
    }
  }

  float *corner = word(gemm.sums + (split * gemm.m + first_row + g) * gemm.n + first_column + 2 * t);
#pragma unroll
  for (int i = 0; i < 4; i++) {
    auto pair = [&](float4 of) { return i % 2 ? float2{of.z, of.w} : float2{of.x, of.y}; };
    const float2 sum = pair(sums[i / 2]), more = pair(corrections[i / 2]);
    if (first_row + g + 8 * i < gemm.m)
      *reinterpret_cast<float2 *>(corner + 8 * i * gemm.n) =
          PRECISE ? float2{sum.x + more.x, sum.y + more.y} : sum;
  }
}

/* `warp` says which tiles this warp takes. */
template <bool PRECISE>
__device__ void run_gemm(const TableGemm gemm, int warp) {
#pragma unroll 1
  for (int task = warp; task < gemm.tiles.value * gemm.splits; task += SMALL_NET_WARPS) {
    const auto [split, tile] = gemm.tiles.divmod(task);
    const auto [down, across] = gemm.vecs.divmod(tile);
    gemm_tile<PRECISE>(gemm, split, down * TableGemm::TILE_ROWS, across * VEC);
  }
}

__device__ Vec8 reduce_splits(const TableGemm &gemm, int vec) {
  const int first = gemm.sums + vec * VEC, size = gemm.m * gemm.n;
  Vec8 sum = floats(first).load(0);
#pragma unroll 4
  for (int split = 1; split < gemm.splits; split++) sum += floats(first + split * size).load(0);
  return sum;
}

/* ---- Vec8s of tensors ---- */

/* Calls each(coord, vec) over a tensor, by the whole block. */
template <class Each>
__device__ void for_coords(const SmallTensor &tensor, Each each) {
  for_items(tensor.vecs, [&](int vec) {
    const auto [pixel, group] = tensor.pixel_vecs.divmod(vec);
    each(Coord{0, pixel, group * VEC}, vec);
  });
}

__device__ Tensor as_tensor(const SmallTensor &t) { /* of a single row, which needs no count of pixels */
  return {floats(t.values), 1, 0, t.channels, t.pixel_vecs.value * VEC};
}

__device__ void scatter_to_planes(Planes planes, int channels, Coord coord, const Vec8 &values) {
  if (!planes.places) return;
  float *to = word(word<int>(planes.places)[coord.pixel] + coord.channel * planes.plane);
#pragma unroll
  for (int i = 0; i < VEC; i++)
    if (coord.channel + i < channels) to[i * planes.plane] = values[i];
}

/* Calls use(tap, vec) for the Vec8s of `other` that `coord` is linked to. */
template <class Use>
__device__ void for_links(Links links, Coord coord, const SmallTensor &other, Use use) {
#pragma unroll 2
  for (int i = 0; i < links.count; i++) {
    const int link = word<int>(links.table)[coord.pixel * links.count + i];
    use(link & 0xFF, (link >> 8) * other.pixel_vecs.value + coord.channel / VEC);
  }
}

__device__ Vec8 pool_window(const SmallStage &s, const SmallTensor &in, Coord coord, int vec,
                            PhiloxDraws draws) {
  auto cells = [&](auto use) {
    for_links(s.cells, coord, in, [&](int tap, int cell) { use(tap, floats(in.values).load(cell * VEC)); });
  };
  if (s.kind == STAGE_AVGPOOL) return pool_average(cells, s.share);
  draws.tag = s.pool_tag;
  const Pooled pooled = s.kind == STAGE_MAXPOOL
                            ? pool_maximum(cells, -INFINITY)
                            : pool_stochastic(cells, draws.of(0, coord.pixel * in.channels + coord.channel));
  word<Choices<8>>(s.choices)[vec] = Choices<8>::of(pooled);
  return pooled.value;
}

__device__ Vec8 pool_backward(const SmallStage &s, Coord coord) {
  Vec8 sum = {};
  for_links(s.windows, coord, s.out, [&](int tap, int window) {
    const Vec8 dy = floats(s.out.values).load(window * VEC);
    if (s.kind == STAGE_AVGPOOL)
      sum += dy;
    else
      word<Choices<8>>(s.choices)[window].route(tap, dy, sum);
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
    run_gemm<PRECISE>(s->forward, threadIdx.x / 32);
    __syncthreads();
  }
  const SmallTensor out = s->out;
  const ForwardEpilogue epilogue = {as_tensor(out), {}, 0, s->function, dropout_in(*s, step), nullptr};
  for_coords(out, [&](Coord coord, int vec) {
    const Vec8 sum = s->weighted ? reduce_splits(s->forward, vec)
                                 : pool_window(*s, s[-1].out, coord, vec, epilogue.dropout.draws);
    const Vec8 values = epilogue.apply(coord, sum, {});
    epilogue.out.store(vec * VEC, values);
    scatter_to_planes(out.value_planes, out.channels, coord, values);
  });
}

/* By one warp. */
__device__ float loss_and_dy(const SmallNet &net, const SmallTensor &out, float row_weight) {
  float *outputs = word(out.values);
  return net.loss.of_usual_row<1>(outputs, word(net.targets), [&](int j, float dz) {
    const Planes planes = out.dy_planes;
    outputs[j] = dz * row_weight;
    if (planes.places) *word(*word<int>(planes.places) + j * planes.plane) = outputs[j];
  });
}

/* From the block's far end, which backward_epilogue leaves idle. */
__device__ void accumulate_wgrad(const SmallStage &s) {
  const TableGemm gemm = s.wgrad;
  const int pitch = s.pitch;
#pragma unroll 1
  for (int vec = SMALL_NET_THREADS - 1 - threadIdx.x; vec < gemm.m * gemm.vecs.value;
       vec += SMALL_NET_THREADS) {
    const auto [k, group] = gemm.vecs.divmod(vec);
    float *gradient = word(word<int>(s.gradients)[k] + group * VEC * pitch);
    Vec8 total = reduce_splits(gemm, vec);
#pragma unroll
    for (int i = 0; i < VEC; i++) total[i] += gradient[i * pitch];
#pragma unroll
    for (int i = 0; i < VEC; i++) gradient[i * pitch] = total[i];
  }
}

__device__ void backward_epilogue(const SmallStage &s, const SmallStage &below, const step_args &step) {
  const SmallTensor in = below.out;
  const BackwardEpilogue epilogue = {as_tensor(in), floats(in.values), below.function,
                                     dropout_in(below, step)};
  for_coords(in, [&](Coord coord, int vec) {
    const RawVec8 values = epilogue.kept.fetch(vec * VEC);
    const Vec8 sum = s.weighted ? reduce_splits(s.dgrad, vec) : pool_backward(s, coord);
    const Vec8 dy = epilogue.apply(coord, sum, values);
    epilogue.out.store(vec * VEC, dy);
    scatter_to_planes(in.dy_planes, in.channels, coord, dy);
  });
}

template <bool PRECISE>
__device__ void backward(const SmallStage *s, bool with_dgrad, bool with_wgrad, const step_args &step) {
  if (s->weighted) {
    const int warp = threadIdx.x / 32;
    if (with_dgrad) run_gemm<PRECISE>(s->dgrad, warp);
    if (with_wgrad) run_gemm<PRECISE>(s->wgrad, SMALL_NET_WARPS - 1 - warp);
    __syncthreads();
    if (with_wgrad) accumulate_wgrad(*s);
  }
  if (with_dgrad) backward_epilogue(*s, s[-1], step);
}

template <bool PRECISE>
__device__ void train_row(const SmallNet &net, const step_args &step, float *loss) {
  const SmallStage *stages = word<SmallStage>(0);
  for (int i = 0; i < net.stages; i++) {
    forward<PRECISE>(stages + i, step);
    __syncthreads();
  }
  if (threadIdx.x < 32) *loss = loss_and_dy(net, stages[net.stages - 1].out, step.row_weight);
  const Span own = net.share().stages;
  for (int i = net.stages - 1; i >= own.first; i--) {
    __syncthreads();
    backward<PRECISE>(stages + i, i > own.first, i < own.end, step);
  }
}

/* ---- In and out ---- */

__device__ void load_row(const SmallNet &net, const SmallStep &work, int row) {
  const Tensor input = work.input.slice(row, 1);
  const float *targets = static_cast<const float *>(work.targets.slice(row, 1).data);
  const float first_target =
      targets[min(int(threadIdx.x), net.loss.outputs - 1)]; /* in flight with the input */
  for_fetched(
      net.input.vecs, [&](int vec) { return input.fetch(vec * VEC); },
      [&](int vec, const RawVec8 &raw) {
        const auto [pixel, group] = net.input.pixel_vecs.divmod(vec);
        scatter_to_planes(net.input.value_planes, input.channels, {0, pixel, group * VEC}, input.decode(raw));
      });
  for_items(net.loss.outputs,
            [&](int j) { word(net.targets)[j] = j == threadIdx.x ? first_target : targets[j]; });
}

__device__ void load_parameters(const SmallNet &net, const Weights &weights) {
  for_fetched(
      net.split_k.size / VEC, [&](int vec) { return weights.fetch(vec * VEC); },
      [&](int vec, const RawVec8 &raw) {
        const Vec8 values = weights.decode(raw);
        const int2 mapped = word<int2>(net.parameter_map)[vec];
        if (mapped.y == 1) return floats(mapped.x).store(0, values);
#pragma unroll
        for (int i = 0; i < VEC; i++) *word(mapped.x + i * mapped.y) = values[i];
      });
}

/* Half a Vec8 a thread, so that a warp's store fills whole sectors. */
__device__ void store_gradients(const SmallNet &net) {
  float4 *partial = reinterpret_cast<float4 *>(net.split_k.values + blockIdx.x * net.split_k.size);
  const Span own = net.share().parameters;
  for_items((own.end - own.first) / 4, [&](int item) {
    const int half = own.first / 4 + item;
    const int2 mapped = word<int2>(net.parameter_map)[half / 2];
    const float *from = word(mapped.x + net.to_gradient + half % 2 * 4 * mapped.y);
    partial[half] = mapped.y == 1 ? *reinterpret_cast<const float4 *>(from)
                                  : float4{from[0], from[mapped.y], from[2 * mapped.y], from[3 * mapped.y]};
  });
}

/* The kernel before this one usually updates the weights, and all else is loaded while it does. That is safe
 * ahead of await_previous_kernel: the constants never change, and the args, input and targets come from the
 * gather or before it, which has finished unless it is the previous kernel itself. */
template <bool PRECISE>
__global__ void __launch_bounds__(SMALL_NET_THREADS, 1) small_net_kernel(SmallNet net, SmallStep work) {
  if (work.just_gathered) await_previous_kernel();
  if (const Tensor row = work.input.slice(blockIdx.x, 1); threadIdx.x == 0)
    prefetch_to_l2(row.data, row.pitch() * value_bytes(row.type));
  const step_args first = *work.step;
  for_fetched(
      net.constant_words / VEC,
      [&](int vec) {
        return RawVec8{net.constants[vec], net.constants[net.constant_words / VEC + vec]};
      },
      [&](int vec, const RawVec8 &raw) {
        memory[vec] = raw.first, memory[net.constant_words / VEC + vec] = raw.second;
      });
  for_items((net.words - net.constant_words) / 4, [&](int i) { word<uint4>(net.constant_words)[i] = {}; });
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
      train_row<PRECISE>(net, step, work.row_losses + row);
    else
      work.row_losses[row] = 0.f;
  }
  __syncthreads();
  store_gradients(net);
}

} // namespace

dt_status small_net_launch(const Stream &stream, const SmallNet &net, const SmallStep &step) {
  const Grid grid = {dim3(net.split_k.count, net.share_count), SMALL_NET_THREADS, net.words * sizeof(float)};
  return launch(stream, grid, net.precise ? small_net_kernel<true> : small_net_kernel<false>, net, step);
}

/* The kernel of small_net.cuh. Every function here is called by the whole block. */
#include "kernels/cuda/image/small_net.cuh"

#define STAMP()                                                                                              \
  if (net.stamps && threadIdx.x == 0) net.stamps[blockIdx.x * 64 + (stamp_count++ & 63)] = int(clock())
#define STAMP_START()                                                                                        \
  if (threadIdx.x == 0) stamp_count = 0;                                                                     \
  STAMP()
#define STAMP_END() STAMP()
__shared__ int stamp_count;

namespace {

extern __shared__ uint4 memory[];

template <class T = float>
__device__ T *word(int offset) {
  return reinterpret_cast<T *>(reinterpret_cast<float *>(memory) + offset);
}

__device__ Array floats(int offset) { return {word(offset), DT_F32}; }

__device__ Tensor tensor(const SmallTensor &t) {
  return {floats(t.values), 1, t.pixels, t.channels, t.channel_pitch};
}

template <class Each>
__device__ void for_items(int count, Each each) {
#pragma unroll 1
  for (int item = threadIdx.x; item < count; item += SMALL_NET_THREADS) each(item);
}

template <class Each>
__device__ void for_spots(const SmallTensor &t, Each each) {
  for_items(t.raster.row_octets.value, [&](int octet) { each(t.raster.spot_in_row(0, octet), octet); });
}

/* ---- Products ---- */

/* Two lanes `distance` apart each hold a part of two sums. The lower one gets the first, the upper the
 * second. */
__device__ Octet trade(const Octet &first, const Octet &second, int distance) {
  const bool upper = threadIdx.x & distance;
  Octet sum;
#pragma unroll
  for (int i = 0; i < OCTET; i++)
    sum[i] = (upper ? second[i] : first[i]) + __shfl_xor_sync(~0u, upper ? first[i] : second[i], distance);
  return sum;
}

/* Calls put(m, n, octet) for all of the product. `warp` says which tiles this warp takes. */
template <class Put>
__device__ void multiply(const TableProduct product, int warp, Put put) {
  static_assert(SMALL_TILE_ROWS == 4, "two trades leave a lane one row");
  const int lane = threadIdx.x % 32, warp_tiles = 1 << product.warp_tiles_log2;
  const int sharers = 32 >> product.warp_tiles_log2, share = lane >> product.warp_tiles_log2;
#pragma unroll 1
  for (int first = warp * warp_tiles; first < product.tiles; first += SMALL_NET_THREADS / 32 * warp_tiles) {
    const int tile = first + (lane & (warp_tiles - 1));
    const auto [across, down] = product.tiles_down.split(min(tile, product.tiles - 1));
    const float *rows[SMALL_TILE_ROWS];
#pragma unroll
    for (int i = 0; i < SMALL_TILE_ROWS; i++)
      rows[i] = word(word<int>(product.rows)[min(down + i * product.tiles_down.value, product.m - 1)]);

    Octet sums[SMALL_TILE_ROWS] = {};
#pragma unroll 2
    for (int k = share; k < product.k; k += sharers) {
      const int2 term = word<int2>(product.terms)[k];
      const Octet b = floats(term.y + across * OCTET).load(0);
#pragma unroll
      for (int i = 0; i < SMALL_TILE_ROWS; i++) {
        const float a = rows[i][term.x];
#pragma unroll
        for (int j = 0; j < OCTET; j++) sums[i][j] = fmaf(a, b[j], sums[i][j]);
      }
    }

    Octet sum = trade(trade(sums[0], sums[2], 16), trade(sums[1], sums[3], 16), 8);
    for (int distance = 4; distance >= warp_tiles; distance /= 2) {
#pragma unroll
      for (int j = 0; j < OCTET; j++) sum[j] += __shfl_xor_sync(~0u, sum[j], distance);
    }
    const int m = down + lane / 8 * product.tiles_down.value;
    if (lane % 8 < warp_tiles && tile < product.tiles && m < product.m) put(m, across * OCTET, sum);
  }
}

__device__ void spread(const Tensor &from, const SmallTensor &shape, const Planes planes) {
  for_spots(shape, [&](Spot spot, int octet) {
    const Octet values = from.load(octet * OCTET);
    float *to = word(planes.at(spot.point) + spot.channel * planes.plane);
#pragma unroll
    for (int i = 0; i < OCTET; i++)
      if (spot.channel + i < from.channels) to[i * planes.plane] = values[i];
  });
}

/* ---- The stages, for the row that `step` names as its first ---- */

struct Row {
  const SmallNet &net;
  const step_args &step;

  /* The sinks only scale, and drop() follows them: so the code of the draws stands once, not in every sink.
   */
  __device__ static Activate forward_sink(const SmallStage &s) {
    return {tensor(s.out), {}, 0, s.kind, {{}, 0, s.dropout.scale}};
  }
  __device__ static Backpropagate backward_sink(const SmallStage &below) {
    return {tensor(below.out), floats(below.out.values), below.kind, {{}, 0, below.dropout.scale}};
  }

  /* Waits for the stage's outputs or their errors, and zeroes those of dropped units. */
  __device__ void drop(const SmallStage &s) const {
    __syncthreads();
    STAMP();
    if (s.dropout.threshold == 0) return;
    const Dropout mask = {{s.dropout.draws.key, s.dropout.draws.tag, &step}, s.dropout.threshold, 1.f};
    const Activate sink = {tensor(s.out), {}, 0, ACTIVATION_NONE, mask};
    for_spots(s.out, [&](Spot spot, int octet) { sink.put(spot, sink.out.load(octet * OCTET)); });
    __syncthreads();
  }

  __device__ void conv_forward(const SmallStage &s, const Tensor &input) const {
    spread(input, s.in, s.conv.input);
    for_items(s.conv.forward.k, [&](int k) {
      const int2 column = word<int2>(s.conv.columns)[k];
      for (int channel = 0; channel < s.out.channel_pitch; channel += OCTET) {
        Octet weights;
#pragma unroll
        for (int i = 0; i < OCTET; i++)
          weights[i] = *word(net.parameters + column.x + (channel + i) * column.y);
        floats(s.conv.turned).store(k * s.out.channel_pitch + channel, weights);
      }
    });
    __syncthreads();
    STAMP();
    multiply(s.conv.forward, threadIdx.x / 32, [&](int pixel, int channel, const Octet &sum) {
      forward_sink(s).put({0, pixel, channel}, sum);
    });
  }

  /* `below` is NULL for the first stage. The two products start from opposite ends of the block. */
  __device__ void conv_backward(const SmallStage &s, const SmallStage *below) const {
    const int warp = threadIdx.x / 32;
    if (below) {
      spread(tensor(s.out), s.out, s.conv.errors);
      __syncthreads();
      STAMP();
      multiply(s.conv.backward, warp, [&](int pixel, int channel, const Octet &sum) {
        backward_sink(*below).put({0, pixel, channel}, sum);
      });
    }
    multiply(s.conv.gradient, SMALL_NET_THREADS / 32 - 1 - warp, [&](int k, int channel, const Octet &sum) {
      const int2 column = word<int2>(s.conv.columns)[k];
      float *gradient = word(net.gradients + column.x + channel * column.y);
      Octet total = sum;
#pragma unroll
      for (int i = 0; i < OCTET; i++) total[i] += gradient[i * column.y];
#pragma unroll
      for (int i = 0; i < OCTET; i++) gradient[i * column.y] = total[i];
    });
  }

  /* A warp for each octet of outputs. */
  __device__ void dense_forward(const SmallStage &s) const {
    const int lane = threadIdx.x % 32, pitch = s.pitch;
    for_items(s.out.channel_pitch / OCTET * 32, [&](int item) {
      const int channel = item / 32 * OCTET;
      const float *weights = word(net.parameters + s.weights + channel * pitch), *input = word(s.in.values);
      Octet sum = {};
#pragma unroll 4
      for (int column = lane; column < pitch; column += 32) {
#pragma unroll
        for (int i = 0; i < OCTET; i++) sum[i] = fmaf(weights[i * pitch + column], input[column], sum[i]);
      }
#pragma unroll
      for (int i = 0; i < OCTET; i++) sum[i] = warp_sum(sum[i]);
      sum += floats(net.parameters + s.biases).load(channel);
      if (lane == 0) forward_sink(s).put({0, 0, channel}, sum);
    });
  }

  __device__ void dense_backward(const SmallStage &s, const SmallStage &below) const {
    const float *errors = word(s.out.values);
    const Array weights = floats(net.parameters + s.weights), gradients = floats(net.gradients + s.weights);
    const Divisor octets = s.in.raster.row_octets;
    for_items(s.out.channels * octets.value, [&](int item) {
      const auto [channel, octet] = octets.split(item);
      gradients.store(item * OCTET, scaled_onto(gradients.load(item * OCTET), errors[channel],
                                                floats(s.in.values).load(octet * OCTET)));
      if (octet == 0) *word(net.gradients + s.biases + channel) += errors[channel];
    });
    __syncthreads(); /* the input gives way to its errors */
    for_spots(s.in, [&](Spot spot, int octet) {
      Octet sum = {};
#pragma unroll 4
      for (int channel = 0; channel < s.out.channels; channel++)
        sum = scaled_onto(sum, errors[channel], weights.load((channel * octets.value + octet) * OCTET));
      backward_sink(below).put(spot, sum);
    });
  }

  __device__ static Octet scaled_onto(Octet sum, float factor, const Octet &values) {
#pragma unroll
    for (int i = 0; i < OCTET; i++) sum[i] = fmaf(factor, values[i], sum[i]);
    return sum;
  }

  __device__ static Choices<uint8_t> *choices_of(const SmallStage &s, int octet) {
    return s.operation.kind == STAGE_AVGPOOL ? nullptr : word<Choices<uint8_t>>(s.choices) + octet;
  }

  __device__ void pool_forward(const SmallStage &s) const {
    const Pooling pooling = s.operation;
    for_spots(s.out, [&](Spot spot, int octet) {
      const Draws draws = {s.draws.key, s.draws.tag, &step};
      forward_sink(s).put(spot, pool_window(pooling, tensor(s.in), spot, draws, choices_of(s, octet)));
    });
  }

  __device__ void pool_backward(const SmallStage &s, const SmallStage &below) const {
    const Pooling pooling = s.operation;
    for_spots(s.in, [&](Spot spot, int) {
      backward_sink(below).put(spot, pool_errors(pooling, tensor(s.out), spot, choices_of(s, 0)));
    });
  }

  __device__ void carry(const Tensor &input, float *loss) const {
    const SmallStage *stages = word<SmallStage>(0), *last = stages + net.stages - 1;
    for (const SmallStage *s = stages; s <= last; s++) {
      switch (s->operation.kind) {
      case STAGE_CONV: conv_forward(*s, s == stages ? input : tensor(s->in)); break;
      case STAGE_DENSE: dense_forward(*s); break;
      default: pool_forward(*s);
      }
      drop(*s);
    }
    if (threadIdx.x < 32) {
      float *outputs = word(last->out.values);
      const float sum = net.loss.of_row(outputs, word(net.targets),
                                        [&](int j, float error) { outputs[j] = error * step.row_weight; });
      if (threadIdx.x == 0) *loss = sum;
    }
    for (const SmallStage *s = last; s >= stages; s--) {
      drop(*s);
      switch (s->operation.kind) {
      case STAGE_CONV: conv_backward(*s, s == stages ? nullptr : s - 1); break;
      case STAGE_DENSE: dense_backward(*s, s[-1]); break;
      default: pool_backward(*s, s[-1]);
      }
    }
  }
};

__global__ void __launch_bounds__(SMALL_NET_THREADS, 1) carry_rows(SmallNet net, SmallStep work) {
  for_items(net.words / 4,
            [&](int i) { memory[i] = i < net.constant_words / 4 ? net.constants[i] : uint4{}; });
  __syncthreads();
  await_previous_kernel();
  STAMP_START();

  const step_args first = *work.step;
  for_items(net.parts.size / OCTET, [&](int octet) {
    floats(net.parameters).store(octet * OCTET, work.weights.load(octet * OCTET));
  });
  for (int row = blockIdx.x; row < work.input.rows; row += gridDim.x) {
    if (row >= first.rows) {
      work.row_losses[row] = 0.f;
      continue;
    }
    step_args step = first;
    step.global_row += row;
    for_items(net.loss.outputs,
              [&](int j) { word(net.targets)[j] = work.targets.slice(row, 1).load_one(j); });
    __syncthreads();
    STAMP();
    Row{net, step}.carry(work.input.slice(row, 1), work.row_losses + row);
  }

  __syncthreads();
  STAMP();
  uint4 *part = reinterpret_cast<uint4 *>(net.parts.values + blockIdx.x * net.parts.size);
  for_items(net.parts.size / 4, [&](int i) { part[i] = word<uint4>(net.gradients)[i]; });
  STAMP_END();
}

} // namespace

dt_status small_net_rows(const Lane &lane, const SmallNet &net, const SmallStep &step) {
  return launch(lane, {unsigned(net.parts.count), SMALL_NET_THREADS, net.words * sizeof(float)}, carry_rows,
                net, step);
}

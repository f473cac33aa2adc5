/* A persistent GRU (Diamos et al., 2016) in bf16, whose recurrent weights stay in registers.
 *
 * A cluster takes 8 rows through time. Each warp owns 8 units, and holds their three gates' weights as the B
 * fragments of mma.sync; each lane then has two neighbouring cells of one row, and their state in fp32. For
 * every frame the warps allgather the state, or in backward da, through distributed shared memory. They wait
 * on mbarriers, as a cluster barrier would also wait for their stores to global memory.
 *
 * A frame's time is all latency. So whatever the next frame does not need, such as those stores, is done
 * while the allgather is in flight. */
#include "kernels/cuda/layers/gru.cuh"

#include "kernels/cuda/core/mma.cuh"
#include "kernels/cuda/hopper/hopper.cuh"
#include "kernels/cuda/hopper/ptx.cuh"

namespace {

enum { CLUSTER_ROWS = 8, BLOCK_UNITS = 32, THREADS = BLOCK_UNITS / VEC * 32, FRAMES_AHEAD = 8 };

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* The allgather of PLANES times UNITS values for each of the cluster's rows. Two buffers are enough: a warp
 * sends round i + 2 only after every warp's round i + 1, which each made from its reading of round i. */
template <int UNITS, int PLANES>
struct Allgather {
  enum { VECS = UNITS / VEC, BLOCKS = UNITS / BLOCK_UNITS };
  uint4 values[2][PLANES * VECS][CLUSTER_ROWS + 2]; /* padded against bank conflicts */
  Mbarrier full[2];

  __device__ void init() {
    if (threadIdx.x == 0) full[0].init(1), full[1].init(1), fence_mbarrier_init();
    __syncthreads();
    cluster_arrive(), cluster_wait();
  }

  /* Each lane gives its two values of each plane, and a quad's make a row's Vec8. A quarter of the warp sends
   * the eight rows, 128 bytes in one piece, to every fourth block. */
  __device__ void send(int round, const uint32_t (&pairs)[PLANES]) {
    const int row = threadIdx.x % CLUSTER_ROWS, vec = (blockIdx.x * THREADS + threadIdx.x) / 32;
#pragma unroll
    for (int plane = 0; plane < PLANES; plane++) {
      auto of_lane = [&](int lane) { return __shfl_sync(~0u, pairs[plane], 4 * row + lane); };
      const uint4 value = {of_lane(0), of_lane(1), of_lane(2), of_lane(3)};
#pragma unroll
      for (int first = 0; first < BLOCKS; first += 4)
        dsmem_store(first + threadIdx.x % 32 / CLUSTER_ROWS, &values[round % 2][plane * VECS + vec][row],
                    value, full[round % 2]);
    }
    if (threadIdx.x == 0) full[round % 2].arrive_expect_tx(CLUSTER_ROWS * PLANES * VECS * sizeof(uint4));
  }

  __device__ void await(int round) {
    full[round % 2].wait(round / 2 % 2);
    __syncwarp();
  }

  /* The lane's A fragment for the `step`-th 32 values. */
  __device__ uint4 fragment(int round, int step) const {
    return values[round % 2][4 * step + threadIdx.x % 4][threadIdx.x % 32 / 4];
  }
};

/* A product of 8 rows, which is half of an MMA's. So an A fragment holds the even pairs of k in its upper
 * half and the odd ones in its lower, as they were loaded. Each half has an MMA, and a chain of sums, of its
 * own. */
struct Product {
  float even[4], odd[4];

  __device__ void add(uint4 a, uint4 b) {
    mma_bf16(even, {a.x, a.z}, {a.y, a.w}, {b.x, b.z});
    mma_bf16(odd, {a.x, a.z}, {a.y, a.w}, {b.y, b.w});
  }
  __device__ float operator[](int i) const { return even[i] + odd[2 + i]; }
};

/* A lane's place. Past the last row it repeats that, and stores nothing. */
struct Cells {
  int row, unit, fragment_unit;
  bool stores;

  __device__ explicit Cells(int rows) {
    const int lane = threadIdx.x % 32, first = (blockIdx.x * THREADS + threadIdx.x) / 32 * VEC;
    row = blockIdx.y * CLUSTER_ROWS + lane / 4, unit = first + lane % 4 * 2, fragment_unit = first + lane / 4;
    stores = row < rows, row = min(row, rows - 1);
  }

  /* Its two bf16 values of the first frame. */
  __device__ uint32_t *in(const Tensor &tensor) const {
    return static_cast<uint32_t *>(tensor.data) + tensor.index({row, 0, unit}) / 2;
  }
};

/* A frame takes less time than a load from DRAM. */
__device__ void prefetch_line(const void *address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

__device__ float half_of(uint32_t pair, int i) {
  return __uint_as_float(i ? pair & 0xFFFF0000u : pair << 16);
}

#endif

template <int UNITS>
__global__ void __launch_bounds__(THREADS, 1) gru_cluster_forward_kernel(GruTensors g) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  constexpr int STEPS = UNITS / 32, PAIRS = UNITS / 2;
  __shared__ Allgather<UNITS, 1> states;
  states.init();
  await_previous_kernel();
  const Cells cells(g.x.rows);
  const int frames = g.x.pixels;

  uint4 weights[GRU_GATES][STEPS];
  float biases[GRU_GATES][2],
      h[2] = {g.first_state(cells.row, cells.unit), g.first_state(cells.row, cells.unit + 1)};
#pragma unroll
  for (int gate = 0; gate < GRU_GATES; gate++) {
    const uint4 *line = static_cast<const uint4 *>(
        g.weights.operand.address(g.place.weights + (gate * UNITS + cells.fragment_unit) * UNITS));
#pragma unroll
    for (int step = 0; step < STEPS; step++) weights[gate][step] = line[4 * step + threadIdx.x % 4];
#pragma unroll
    for (int i = 0; i < 2; i++)
      biases[gate][i] = g.weights.load_one(g.place.biases + gate * UNITS + cells.unit + i);
  }

  const uint32_t *const inputs = cells.in(g.x);
  auto input_at = [&](int t, int gate) { return inputs + (min(t, frames - 1) * GRU_GATES + gate) * PAIRS; };
  uint32_t x[GRU_GATES], next_x[GRU_GATES], state[] = {encode_bf16_pair(h[0], h[1])};
#pragma unroll
  for (int gate = 0; gate < GRU_GATES; gate++)
    x[gate] = *input_at(0, gate), next_x[gate] = *input_at(1, gate);
  uint32_t *const kept_h = cells.in(g.h);
  float4 *const kept_gates = g.gates_at(cells.row, 0, cells.unit);
  const Array out = g.out.from(g.out.index({cells.row, 0, cells.unit}));

  states.send(0, state);
#pragma unroll 1
  for (int t = 0; t < frames; t++) {
    Product a[GRU_GATES];
#pragma unroll
    for (int gate = 0; gate < GRU_GATES; gate++) a[gate] = {{biases[gate][0], biases[gate][1]}, {}};
    states.await(t);
#pragma unroll
    for (int step = 0; step < STEPS; step++)
#pragma unroll
      for (int gate = 0; gate < GRU_GATES; gate++) a[gate].add(states.fragment(t, step), weights[gate][step]);

    gru_gates gates[2];
#pragma unroll
    for (int i = 0; i < 2; i++) {
      gates[i] = gru_open({half_of(x[GRU_RESET], i), half_of(x[GRU_UPDATE], i), half_of(x[GRU_NEW], i)},
                          {a[GRU_RESET][i], a[GRU_UPDATE][i], a[GRU_NEW][i]});
      h[i] = gru_next_state(gates[i], h[i]);
    }
    const uint32_t before = state[0];
    state[0] = encode_bf16_pair(h[0], h[1]);
    if (t + 1 < frames) states.send(t + 1, state);

#pragma unroll
    for (int gate = 0; gate < GRU_GATES; gate++) {
      x[gate] = next_x[gate], next_x[gate] = *input_at(t + 2, gate);
      prefetch_line(input_at(t + FRAMES_AHEAD, gate));
    }
    if (!cells.stores) continue;
    out.store_one(t * UNITS, h[0]), out.store_one(t * UNITS + 1, h[1]);
    if (!g.gates) continue;
    kept_h[t * PAIRS] = before;
#pragma unroll
    for (int i = 0; i < 2; i++)
      kept_gates[t * UNITS + i] = {gates[i].r, gates[i].u, gates[i].n, gates[i].a_n};
  }
  cluster_arrive(), cluster_wait();
  if (cells.stores)
    *reinterpret_cast<float2 *>(g.state + size_t(cells.row) * UNITS + cells.unit) = {h[0], h[1]};
#endif
}

template <int UNITS>
__global__ void __launch_bounds__(THREADS, 1) gru_cluster_backward_kernel(GruTensors g) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  constexpr int STEPS = UNITS / 32, PAIRS = UNITS / 2;
  __shared__ Allgather<UNITS, GRU_GATES> gradients;
  gradients.init();
  await_previous_kernel();
  const Cells cells(g.x.rows);
  const int frames = g.x.pixels;

  uint4 weights[GRU_GATES][STEPS]; /* a column of them */
  const uint16_t *column =
      static_cast<const uint16_t *>(g.weights.operand.data) + g.place.weights + cells.fragment_unit;
#pragma unroll
  for (int gate = 0; gate < GRU_GATES; gate++)
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      const uint16_t *top = column + (gate * UNITS + 32 * step + threadIdx.x % 4 * VEC) * UNITS;
      auto pair = [&](int line) { return top[line * UNITS] | uint32_t(top[(line + 1) * UNITS]) << 16; };
      weights[gate][step] = {pair(0), pair(2), pair(4), pair(6)};
    }

  struct Kept {
    float4 gates[2];
    uint32_t h, dy;
  };
  const float4 *const kept_gates = g.gates_at(cells.row, 0, cells.unit);
  const uint32_t *const kept_h = cells.in(g.h), *const dy = cells.in(g.out);
  uint32_t *const at_a = cells.in(g.da), *const at_x = cells.in(g.x);
  auto fetch = [&](int t) {
    const int ahead = max(t - FRAMES_AHEAD, 0);
    prefetch_line(kept_gates + ahead * UNITS), prefetch_line(kept_h + ahead * PAIRS),
        prefetch_line(dy + ahead * PAIRS);
    t = max(t, 0);
    return Kept{{kept_gates[t * UNITS], kept_gates[t * UNITS + 1]}, kept_h[t * PAIRS], dy[t * PAIRS]};
  };
  Kept kept = fetch(frames - 1), next = fetch(frames - 2);
  float later[2] = {}; /* the gradient that comes from the later frames */
#pragma unroll 1
  for (int round = 0, t = frames - 1; t >= 0; round++, t--) {
    gru_triple d[2];
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const gru_gates gates = {kept.gates[i].x, kept.gates[i].y, kept.gates[i].z, kept.gates[i].w};
      const float dh = later[i] + half_of(kept.dy, i);
      d[i] = gru_backward(gates, half_of(kept.h, i), dh);
      later[i] = gates.u * dh;
    }
    const uint32_t da[] = {encode_bf16_pair(d[0].reset, d[1].reset),
                           encode_bf16_pair(d[0].update, d[1].update),
                           encode_bf16_pair(d[0].fresh * kept.gates[0].x, d[1].fresh * kept.gates[1].x)};
    gradients.send(round, da);

    kept = next, next = fetch(t - 2);
#pragma unroll
    for (int gate = 0; gate < GRU_GATES; gate++) {
      if (!cells.stores) continue;
      at_a[(t * GRU_GATES + gate) * PAIRS] = da[gate];
      at_x[(t * GRU_GATES + gate) * PAIRS] =
          gate == GRU_NEW ? encode_bf16_pair(d[0].fresh, d[1].fresh) : da[gate];
    }

    Product sums[GRU_GATES] = {};
    gradients.await(round);
#pragma unroll
    for (int step = 0; step < STEPS; step++)
#pragma unroll
      for (int gate = 0; gate < GRU_GATES; gate++)
        sums[gate].add(gradients.fragment(round, gate * STEPS + step), weights[gate][step]);
#pragma unroll
    for (int i = 0; i < 2; i++) later[i] += sums[GRU_RESET][i] + sums[GRU_UPDATE][i] + sums[GRU_NEW][i];
  }
  cluster_arrive(), cluster_wait();
#endif
}

template <int UNITS>
class ClusterGru : public Gru {
public:
  using Gru::Gru;

private:
  static Grid grid_for(const GruTensors &tensors) {
    const unsigned blocks = UNITS / BLOCK_UNITS;
    return {dim3(blocks, divide_up<int>(tensors.x.rows, CLUSTER_ROWS)), THREADS, 0, dim3(blocks)};
  }
  dt_status run_forward(const Stream &stream, const GruTensors &tensors) const override {
    return launch(stream, grid_for(tensors), gru_cluster_forward_kernel<UNITS>, tensors);
  }
  dt_status run_backward(const Stream &stream, const GruTensors &tensors) const override {
    return launch(stream, grid_for(tensors), gru_cluster_backward_kernel<UNITS>, tensors);
  }
};

bool supports(const Plan &plan, int index) {
  const stage &s = plan.stages[index];
  return s.kind == STAGE_GRU && (s.out.channels == 128 || s.out.channels == 256) && plan.type == DT_BF16 &&
         plan.device->has_warpgroup_mma && plan.max_rows() <= 65535 * CLUSTER_ROWS;
}

std::unique_ptr<Layer> make(Plan &plan, int stage) {
  plan.note("gru-cluster");
  if (plan.stages[stage].out.channels == 128) return std::make_unique<ClusterGru<128>>(plan, stage);
  return std::make_unique<ClusterGru<256>>(plan, stage);
}

} // namespace

const FastPath hopper_gru_path = {supports, make};

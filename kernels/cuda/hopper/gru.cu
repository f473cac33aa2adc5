/* A persistent GRU (Diamos et al., 2016) in bf16, whose recurrent weights stay in registers.
 *
 * A cluster takes 8 rows through time. Each warp owns 8 units, and holds their three gates' weights as the B
 * fragments of mma.sync; each lane then has two neighbouring cells of one row, and their state in fp32. For
 * every frame the warps allgather the state, or in backward da, through distributed shared memory. They wait
 * on mbarriers, as a cluster barrier would also wait for their stores to global memory. */
#include "kernels/cuda/layers/gru.cuh"

#include "kernels/cuda/core/mma.cuh"
#include "kernels/cuda/hopper/hopper.cuh"
#include "kernels/cuda/hopper/ptx.cuh"

namespace {

enum { CLUSTER_ROWS = 8, BLOCK_UNITS = 32, THREADS = BLOCK_UNITS / VEC * 32 };

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* The allgather of PLANES times UNITS values for each of the cluster's rows. Two buffers are enough: a warp
 * sends round i + 2 only after every warp's round i + 1, which each made from its reading of round i. */
template <int UNITS, int PLANES>
struct Allgather {
  enum { VECS = UNITS / VEC, BLOCKS = UNITS / BLOCK_UNITS };
  uint4 values[2][CLUSTER_ROWS][PLANES * VECS + 4]; /* padded against bank conflicts */
  Mbarrier full[2];

  __device__ void init() {
    if (threadIdx.x == 0) full[0].init(1), full[1].init(1), fence_mbarrier_init();
    __syncthreads();
    cluster_arrive(), cluster_wait();
  }

  /* Each lane gives its two values of each plane. Its quad's make a Vec8, for every fourth block. */
  __device__ void send(int round, const uint32_t (&pairs)[PLANES]) {
    if (threadIdx.x == 0) full[round % 2].arrive_expect_tx(CLUSTER_ROWS * PLANES * VECS * sizeof(uint4));
    uint4 *own = &values[round % 2][threadIdx.x % 32 / 4][(blockIdx.x * THREADS + threadIdx.x) / 32];
#pragma unroll
    for (int plane = 0; plane < PLANES; plane++) {
      auto of_lane = [&](int lane) { return __shfl_sync(~0u, pairs[plane], lane, 4); };
      const uint4 vec = {of_lane(0), of_lane(1), of_lane(2), of_lane(3)};
#pragma unroll
      for (int first = 0; first < BLOCKS; first += 4)
        dsmem_store(first + threadIdx.x % 4, own + plane * VECS, vec, full[round % 2]);
    }
  }

  /* Waits, and returns the lane's first A fragment. The others follow, four Vec8s apart. */
  __device__ const uint4 *receive(int round) {
    full[round % 2].wait(round / 2 % 2);
    __syncwarp();
    return &values[round % 2][threadIdx.x % 32 / 4][threadIdx.x % 4];
  }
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

  /* Its two bf16 values, `offset` channels on. */
  __device__ uint32_t &in(const Tensor &tensor, int frame, int offset = 0) const {
    return static_cast<uint32_t *>(tensor.data)[tensor.index({row, frame, unit + offset}) / 2];
  }
};

__device__ float half_of(uint32_t pair, int i) {
  return __uint_as_float(i ? pair & 0xFFFF0000u : pair << 16);
}

#endif

template <int UNITS>
__global__ void __launch_bounds__(THREADS, 1) gru_cluster_forward_kernel(GruTensors g) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  constexpr int STEPS = UNITS / 32;
  __shared__ Allgather<UNITS, 1> states;
  states.init();
  await_previous_kernel();
  const Cells cells(g.x.rows);
  const int frames = g.x.pixels;

  uint4 weights[GRU_GATES][STEPS];
  float biases[GRU_GATES][2],
      h[2] = {g.first_state(cells.row, cells.unit), g.first_state(cells.row, cells.unit + 1)};
  uint32_t x[GRU_GATES], next_x[GRU_GATES];
#pragma unroll
  for (int gate = 0; gate < GRU_GATES; gate++) {
    const uint4 *line = static_cast<const uint4 *>(
        g.weights.operand.address(g.place.weights + (gate * UNITS + cells.fragment_unit) * UNITS));
#pragma unroll
    for (int step = 0; step < STEPS; step++) weights[gate][step] = line[4 * step + threadIdx.x % 4];
#pragma unroll
    for (int i = 0; i < 2; i++)
      biases[gate][i] = g.weights.load_one(g.place.biases + gate * UNITS + cells.unit + i);
    next_x[gate] = cells.in(g.x, 0, gate * UNITS);
  }

#pragma unroll 1
  for (int t = 0; t < frames; t++) {
    const uint32_t before[] = {encode_bf16_pair(h[0], h[1])};
    states.send(t, before);
    float a[GRU_GATES][4] = {};
#pragma unroll
    for (int gate = 0; gate < GRU_GATES; gate++) {
      x[gate] = next_x[gate], next_x[gate] = cells.in(g.x, min(t + 1, frames - 1), gate * UNITS);
      a[gate][0] = biases[gate][0], a[gate][1] = biases[gate][1];
    }
    const uint4 *all = states.receive(t);
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      const uint4 state = all[4 * step];
#pragma unroll
      for (int gate = 0; gate < GRU_GATES; gate++) mma_vec8(a[gate], state, {}, weights[gate][step]);
    }

    gru_gates gates[2];
#pragma unroll
    for (int i = 0; i < 2; i++) {
      gates[i] = gru_open({half_of(x[GRU_RESET], i), half_of(x[GRU_UPDATE], i), half_of(x[GRU_NEW], i)},
                          {a[GRU_RESET][i], a[GRU_UPDATE][i], a[GRU_NEW][i]});
      h[i] = gru_next_state(gates[i], h[i]);
    }
    if (cells.stores && g.gates) cells.in(g.h, t) = before[0];
#pragma unroll
    for (int i = 0; i < 2; i++) {
      if (cells.stores) g.out.store_one(g.out.index({cells.row, t, cells.unit + i}), h[i]);
      if (cells.stores && g.gates)
        *g.gates_at(cells.row, t, cells.unit + i) = {gates[i].r, gates[i].u, gates[i].n, gates[i].a_n};
    }
  }
  cluster_arrive(), cluster_wait();
  if (cells.stores)
    *reinterpret_cast<float2 *>(g.state + size_t(cells.row) * UNITS + cells.unit) = {h[0], h[1]};
#endif
}

template <int UNITS>
__global__ void __launch_bounds__(THREADS, 1) gru_cluster_backward_kernel(GruTensors g) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  constexpr int STEPS = UNITS / 32;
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
  auto fetch = [&](int t) {
    const float4 *gates = g.gates_at(cells.row, t, cells.unit);
    return Kept{{gates[0], gates[1]}, cells.in(g.h, t), cells.in(g.out, t)};
  };
  Kept next = fetch(frames - 1);
  float later[2] = {}; /* the gradient that comes from the later frames */
#pragma unroll 1
  for (int round = 0, t = frames - 1; t >= 0; round++, t--) {
    const Kept kept = next;
    next = fetch(max(t - 1, 0));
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
#pragma unroll
    for (int gate = 0; gate < GRU_GATES; gate++) {
      if (!cells.stores) continue;
      cells.in(g.da, t, gate * UNITS) = da[gate];
      cells.in(g.x, t, gate * UNITS) = gate == GRU_NEW ? encode_bf16_pair(d[0].fresh, d[1].fresh) : da[gate];
    }

    const uint4 *all = gradients.receive(round);
    float sums[GRU_GATES][4] = {};
#pragma unroll
    for (int step = 0; step < STEPS; step++)
#pragma unroll
      for (int gate = 0; gate < GRU_GATES; gate++)
        mma_vec8(sums[gate], all[4 * (gate * STEPS + step)], {}, weights[gate][step]);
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

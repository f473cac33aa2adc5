/* The warp-specialised GEMM mainloop for one block's tile: from operands in global memory to fp32
 * accumulators in shared memory. A producer warp fills a multistage pipeline by TMA, consumer warpgroups run
 * wgmma on it, and each pipeline stage has a full and an empty mbarrier.
 *
 * A cluster is used in one of two ways. Where tiles are too few to fill the GPU, cluster split-K: each block
 * sums a range of k, and then reduces its share of the tile's rows over DSMEM. Where tiles are many, a 2-CTA
 * cluster along m with TMA multicast: both blocks need the same B tile, and each loads half of it for
 * both. */
#pragma once

#include "kernels/cuda/hopper/tiling.cuh"

struct PipelineBarriers {
  Mbarrier full[MAX_PIPE_STAGES], empty[MAX_PIPE_STAGES], partials_full;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
/* Op is one of epilogue.cuh's, and gives the operands' type and layout. */
template <class Tiling, class Op>
struct Mainloop : Tiling {
  using Tiling::TILE_M, Tiling::TILE_N, Tiling::PIPE_STAGE_BYTES, Tiling::ACC_PITCH, Tiling::ACC_BYTES;
  static constexpr dt_type TYPE = Op::TYPE;
  enum : bool {
    A_MN_MAJOR = Op::A_MN_MAJOR,
    B_MN_MAJOR = Op::B_MN_MAJOR,
    SWAP_AB = B_MN_MAJOR && TYPE == DT_F32, /* see consumer_mainloop_swapped */
  };
  enum : int {
    MMA_WARPS = TILE_M / WARP_ROWS,
    TILE_K = line_values(TYPE),          /* one pipeline stage */
    B_STEP = B_MN_MAJOR ? TILE_K : +BOX, /* the columns in a box of B. An MN-major box is square */
  };

  const GemmParams &params;
  PipelineBarriers &barriers;
  char *smem;                                /* aligned to SWIZZLE_BYTES */
  int row, column, first_k_tile, end_k_tile; /* the block's range of k */

  __device__ Mainloop(const GemmParams &whole, PipelineBarriers &its_barriers, char *memory)
      : params(whole), barriers(its_barriers), smem(memory), row(blockIdx.y * TILE_M),
        column(blockIdx.x * TILE_N) {
    const unsigned boxes = divide_up<unsigned>(params.k, TILE_K);
    auto start_of = [&](unsigned z) {
      return splits_k() ? boxes * z >> split_bits() : boxes * z / gridDim.z;
    };
    first_k_tile = splits_k() || Op::IS_WGRAD ? start_of(blockIdx.z) : 0;
    end_k_tile = splits_k() || Op::IS_WGRAD ? start_of(blockIdx.z + 1) : boxes;
  }

  /* Only 64x64 tiles use cluster split-K, and only the others multicast. Only wgrad has global split-K. */
  __device__ bool splits_k() const { return TILE_M == BOX && params.cluster_splits > 1; }
  __device__ bool multicast() const { return TILE_M > BOX && params.multicast; }
  __device__ int split_bits() const { return __ffs(params.cluster_splits) - 1; }

  /* The rows that this block's epilogue takes: under cluster split-K, those that it reduces. */
  __device__ int owned_rows() const { return splits_k() ? TILE_M >> split_bits() : TILE_M; }
  __device__ int first_owned_row() const { return row + (splits_k() ? blockIdx.z * owned_rows() : 0); }

  /* ---- Prologue ---- */

  /* By one thread. `other_readers` counts the warps that read the pipeline but issue no MMA. */
  __device__ void init_barriers(int other_readers) const {
#pragma unroll
    for (int stage = 0; stage < MAX_PIPE_STAGES; stage++) {
      barriers.full[stage].init(1);
      barriers.empty[stage].init((MMA_WARPS + other_readers) * (multicast() ? 2 : 1));
    }
    barriers.partials_full.init(1);
    if (splits_k()) barriers.partials_full.arrive_expect_tx(ACC_BYTES - (ACC_BYTES >> split_bits()));
    fence_mbarrier_init();
  }

  __device__ void await_barriers() const {
    __syncthreads();
    if (!splits_k() && !multicast()) return;
    cluster_arrive();
    cluster_wait();
  }

  /* ---- Mainloop ---- */

  /* The producer, one thread: waits for an empty pipeline stage and issues its TMA loads, for each k-tile. */
  __device__ void producer_mainloop(const CUtensorMap &a, const CUtensorMap &b, PipelineState &pipe) const {
#pragma unroll 1
    for (int k = first_k_tile * TILE_K; k < end_k_tile * TILE_K;
         k += TILE_K, pipe.advance(params.pipe_stages)) {
      char *box = smem + pipe.stage * PIPE_STAGE_BYTES;
      Mbarrier &full = barriers.full[pipe.stage];
      barriers.empty[pipe.stage].wait(pipe.phase ^ 1);
      full.arrive_expect_tx(PIPE_STAGE_BYTES);
#pragma unroll
      for (int i = 0; i < TILE_M; i += BOX, box += BOX_BYTES)
        tma_load(box, a, A_MN_MAJOR ? row + i : k, A_MN_MAJOR ? k : row + i, full);
#pragma unroll
      for (int i = 0; i < TILE_N; i += B_STEP, box += B_STEP * LINE_BYTES) {
        const int x = B_MN_MAJOR ? column + i : k, y = B_MN_MAJOR ? k : column + i;
        if (!multicast())
          tma_load(box, b, x, y, full);
        else if (i / B_STEP % 2 == blockIdx.y % 2)
          tma_load_multicast(box, b, x, y, full);
      }
    }
  }

  /* By the same thread, last: this block must not exit before its peer's remote arrivals have come. */
  __device__ void producer_tail(PipelineState pipe) const {
#pragma unroll 1
    for (int i = 0; multicast() && i < params.pipe_stages; i++, pipe.advance(params.pipe_stages))
      barriers.empty[pipe.stage].wait(pipe.phase ^ 1);
  }

  /* A consumer warp frees a pipeline stage, under multicast in both blocks. */
  __device__ void release(int stage) const {
    const int lane = threadIdx.x % 32;
    if (multicast() && lane < 2) barriers.empty[stage].arrive_remote(lane);
    if (!multicast() && lane == 0) barriers.empty[stage].arrive();
  }

  /* By all consumers: runs the mainloop, then stages the accumulators in shared memory, over the pipeline's
   * buffers. `other_readers` counts the threads in reduce_rows_of_a. */
  __device__ void consume(int warp, int other_readers) const {
    float acc[TILE_N / 2] = {};
    if (PipelineState pipe; warp < MMA_WARPS) {
      if constexpr (SWAP_AB)
        consumer_mainloop_swapped(warp, pipe, acc);
      else
        consumer_mainloop(warp / 4, pipe, acc, [](int) {});
    }
    asm volatile("bar.sync 1, %0;" ::"r"(CONSUMER_THREADS + other_readers)
                 : "memory"); /* the pipeline is drained */
    if (warp >= MMA_WARPS) return;

    const int lane = threadIdx.x % 32;
    float(*rows)[ACC_PITCH] = reinterpret_cast<float(*)[ACC_PITCH]>(smem);
    auto store = [&](int r, int c, float2 pair) { reinterpret_cast<float2 &>(rows[r][c]) = pair; };
#pragma unroll
    for (int j = 0; j < TILE_N / 8; j++)
#pragma unroll
      for (int i = 0; i < 2; i++) {
        const float *four = acc + 4 * j;
        if (SWAP_AB)
          store(8 * j + 2 * (lane % 4) + i, warp / 2 * B_STEP + pair_in_line(warp % 2),
                {four[i], four[i + 2]});
        else
          store(WARP_ROWS * warp + lane / 4 + 8 * i, 8 * j + 2 * (lane % 4), {four[2 * i], four[2 * i + 1]});
      }
    if (splits_k()) fence_proxy_async();
  }

  /* Issues a k-tile's MMAs before it waits for the previous k-tile's, except in wgrad's 128x128 tiles: their
   * pipeline is short, and a second block keeps the tensor cores busy. overlap(k_tile) is called while that
   * k-tile's MMAs run. */
  template <class Overlap>
  __device__ void consumer_mainloop(int warpgroup, PipelineState &pipe, float (&acc)[TILE_N / 2],
                                    Overlap overlap) const {
    constexpr bool KEEPS_MMA_IN_FLIGHT = !(Op::IS_WGRAD && TILE_N == 128);
    int previous = -1;
    fence_accumulators(acc);
#pragma unroll 1
    for (int k_tile = first_k_tile; k_tile < end_k_tile;
         k_tile++, previous = pipe.stage, pipe.advance(params.pipe_stages)) {
      const char *a = smem + pipe.stage * PIPE_STAGE_BYTES + warpgroup * BOX_BYTES,
                 *b = smem + pipe.stage * PIPE_STAGE_BYTES + TILE_M / BOX * BOX_BYTES;
      barriers.full[pipe.stage].wait(pipe.phase);
      wgmma_fence();
#pragma unroll
      for (int slice = 0; slice < LINE_SLICES; slice++)
        wgmma<TYPE, A_MN_MAJOR, B_MN_MAJOR>(acc, smem_descriptor<A_MN_MAJOR>(a, slice),
                                            smem_descriptor<B_MN_MAJOR>(b, slice));
      wgmma_commit();
      wgmma_wait<KEEPS_MMA_IN_FLIGHT ? 1 : 0>();
      if (!KEEPS_MMA_IN_FLIGHT)
        release(pipe.stage);
      else if (previous >= 0)
        release(previous);
      overlap(k_tile);
    }
    wgmma_wait<0>();
    fence_accumulators(acc);
    if (KEEPS_MMA_IN_FLIGHT) release(previous);
  }

  /* In tf32 an MN-major B must be wgmma's register operand, so this computes C^T = B^T A^T: a warp has 16 of
   * the columns, and all rows. Only a 64x64 tile leaves the registers to load a fragment during the previous
   * MMA. */
  __device__ void consumer_mainloop_swapped(int warp, PipelineState &pipe, float (&acc)[TILE_N / 2]) const {
    static_assert(TILE_M == TILE_N);
    const int line = threadIdx.x % 4, byte = pair_in_line(warp % 2) * sizeof(float);
    const uint32_t box_of_b = (TILE_M + warp / 2 * B_STEP) * LINE_BYTES;
    const uint32_t early = box_of_b + line * LINE_BYTES + swizzled(line, byte),
                   late = box_of_b + (line + 4) * LINE_BYTES + swizzled(line + 4, byte);
    fence_accumulators(acc);
#pragma unroll 1
    for (int k_tile = first_k_tile; k_tile < end_k_tile; k_tile++, pipe.advance(params.pipe_stages)) {
      const char *stage = smem + pipe.stage * PIPE_STAGE_BYTES;
      barriers.full[pipe.stage].wait(pipe.phase);
#pragma unroll
      for (int slice = 0; slice < LINE_SLICES; slice++) {
        const uint32_t lines = shared_address(stage) + slice * TILE_K / LINE_SLICES * LINE_BYTES;
        const Fragment b = load_fragment_by_pairs(lines + early, lines + late);
        wgmma_fence();
        wgmma<TYPE, false>(acc, b, smem_descriptor<false>(stage, slice));
        wgmma_commit();
        wgmma_wait<TILE_M == BOX ? 1 : 0>();
      }
      wgmma_wait<0>();
      release(pipe.stage);
    }
    fence_accumulators(acc);
  }

  /* Adds this lane's share of a pipeline stage to the sums of A's rows 8 vec to 8 vec + 7. Every `vecs`-th
   * lane has the same rows, and they divide k among them. */
  __device__ void add_rows_of_a(const char *stage, int vec, int vecs, Vec8 &sum) const {
    const int lane = threadIdx.x % 32;
    if constexpr (A_MN_MAJOR) {
      const uint4 *chunks = reinterpret_cast<const uint4 *>(stage + vec / 8 * BOX_BYTES);
#pragma unroll 2
      for (int line = lane / vecs; line < BOX; line += 32 / vecs)
        sum += decode_bf16(chunks[line * 8 + (vec ^ line) % 8]);
    } else {
      const char *lines = stage + vec * VEC * LINE_BYTES;
#pragma unroll 2
      for (int k = lane; k < lane + vecs; k++)
#pragma unroll
        for (int i = 0; i < VEC; i++)
          sum[i] += *reinterpret_cast<const float *>(lines + i * LINE_BYTES +
                                                     swizzled(i, k % TILE_K * sizeof(float)));
    }
  }

  /* The bias gradient, by one warp of wgrad: the sum over k of A's row r goes to the epilogue at `first` + r.
   * The blocks of a row of tiles all see the same A, and divide its rows among them. */
  template <class Epilogue>
  __device__ void reduce_rows_of_a(const Epilogue &epilogue, size_t first) const {
    int vecs = TILE_M / VEC; /* this block's: a power of two */
    while (vecs > 1 && vecs / 2 * gridDim.x >= TILE_M / VEC) vecs /= 2;
    const int lane = threadIdx.x % 32, vec = blockIdx.x * vecs + (lane & (vecs - 1));
    const bool wanted = vec < TILE_M / VEC && row + vec * VEC < params.m;
    const size_t at = first + row + vec * VEC;
    const bool stores = wanted && lane < vecs && at < epilogue.end;
    const typename Epilogue::Fetched old = stores ? epilogue.fetch(at) : typename Epilogue::Fetched{};

    Vec8 sum = {};
    PipelineState pipe;
#pragma unroll 1
    for (int k_tile = first_k_tile; k_tile < end_k_tile; k_tile++, pipe.advance(params.pipe_stages)) {
      barriers.full[pipe.stage].wait(pipe.phase);
      if (wanted) add_rows_of_a(smem + pipe.stage * PIPE_STAGE_BYTES, vec, vecs, sum);
      __syncwarp();
      release(pipe.stage);
    }
    asm volatile("bar.arrive 1, %0;" ::"n"(CONSUMER_THREADS + 32) : "memory");

    for (int distance = 16; distance >= vecs; distance /= 2) {
#pragma unroll
      for (int i = 0; i < VEC; i++) sum[i] += __shfl_xor_sync(~0u, sum[i], distance);
    }
    if (stores) epilogue.store(at, sum, old);
  }

  /* ---- Accumulators for the epilogue, and the cluster split-K reduction. By all consumers ---- */

  __device__ void await_accumulators() const {
    asm volatile("bar.sync 2, %0;" ::"n"(int(CONSUMER_THREADS)) : "memory");
    if (!splits_k()) return;
    const unsigned owned_bytes = ACC_BYTES >> split_bits(), block = threadIdx.x / 32;
    if (block < unsigned(params.cluster_splits) && block != blockIdx.z && elect_one())
      dsmem_copy(block, smem + Tiling::partials_offset(params) + blockIdx.z * owned_bytes,
                 smem + block * owned_bytes, owned_bytes, barriers.partials_full);
    barriers.partials_full.wait(0);
    cluster_arrive();
  }

  /* Eight accumulators of owned row `r`. Split-K partials are added in the order of k: the peers' from where
   * they were received, and this block's own from where it staged them. */
  __device__ Vec8 accumulators_at(int r, int offset) const {
    auto partial = [&](int rank) {
      const bool is_own = !splits_k() || rank == int(blockIdx.z);
      return Array{smem + (is_own ? 0 : Tiling::partials_offset(params)), DT_F32}.load(
          (rank * owned_rows() + r) * ACC_PITCH + offset);
    };
    Vec8 total = partial(0);
#pragma unroll 1
    for (int rank = 1; splits_k() && rank < params.cluster_splits; rank++) total += partial(rank);
    return total;
  }

  /* This block's accumulators must outlive the DSMEM copies, which are complete once every block has
   * arrived. */
  __device__ void await_cluster() const {
    if (splits_k()) cluster_wait();
  }
};
#endif

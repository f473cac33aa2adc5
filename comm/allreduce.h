/* Collectives over MPI, on floats or bfloat16s in place. Each gives every rank the same bits. */
#pragma once

#include "comm/job.h"

/* The most bytes in one call. A piece stays in the cache between arriving and being added. */
enum { ALLREDUCE_PIECE_BYTES = 4 << 20 };

/* Zero it before opening. One thread at a time may use it. */
typedef struct {
  int rank, size;
  MPI_Comm group;
  MPI_Op add_bf16;
  MPI_Request *requests;    /* [2 * size] */
  char *arrivals;           /* every rank's copy of this rank's slice */
  atomic_bool is_awaited;   /* set from any thread: the rank is idle until the sum ends */
  atomic_bool is_cancelled; /* set from any thread, this makes collective_on_host give up */
} allreduce;

/* Collective. */
dt_status allreduce_open(comm *ranks, allreduce *sums);
void allreduce_close(allreduce *sums);

/* At most ALLREDUCE_PIECE_BYTES of a collective, with a slice for each rank. The slices follow each other, or
 * with a `stride` are equal, and start so many values apart. */
typedef struct {
  collective call;
  size_t stride;
} collective_piece;

/* Host memory. Adds in rank order and in fp32, so a bfloat16 sum is rounded once. Collective. */
dt_status collective_on_host(allreduce *sums, const collective_piece *piece);

/* Whether the MPI library that was loaded takes device pointers, as it is now set up. */
typedef enum { CUDA_SUPPORT_ON, CUDA_SUPPORT_OFF, CUDA_SUPPORT_ABSENT, CUDA_SUPPORT_UNKNOWN } cuda_support;
cuda_support allreduce_cuda_support(void);

/* Device memory, where it does. Collective. */
dt_status allreduce_device(allreduce *sums, void *values, size_t count, dt_type type);

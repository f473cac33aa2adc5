/* NCCL, in a module of its own: a host that lacks the library still runs on its GPUs, through MPI. */
#pragma once

#include "kernels/backend.h"

typedef struct nccl_group nccl_group;

/* Where the ranks meet. Rank 0 makes it, and the others get its bytes. */
typedef struct {
  char bytes[128];
} nccl_address;

typedef struct {
  /* Writes "NCCL 2.28.9". */
  void (*describe)(char *text, size_t capacity);
  dt_status (*listen)(nccl_address *address);
  /* Joins the ranks. Collective; any thread. */
  dt_status (*connect)(const nccl_address *address, int rank, int size, backend_device *device,
                       nccl_group **group);
  /* Runs collectives of every kind and size, so that a graph can then capture any. Collective; any thread. */
  dt_status (*warm_up)(nccl_group *group, backend_device *device, communicator *exchange);
  /* Fails if a connection has broken. Any thread. */
  dt_status (*poll)(nccl_group *group);
  /* Ends the group and its collectives, without the other ranks. */
  void (*abort)(nccl_group *group);
  /* Only after every graph that holds a collective is destroyed. Collective. */
  void (*close)(nccl_group *group);
} nccl_module;

/* The module's one symbol. */
extern const nccl_module nccl_functions;

/* Stands in for libdtrain-nccl.so. MOCK_NCCL says what it does on this rank: "listen", "connect" or "warm-up"
 * fails there, and "connect-hangs" and "warm-up-hangs" wait, as for a peer that has failed. */
#include "base/clock.h"
#include "comm/nccl/module.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static atomic_bool is_aborted;

static bool is_told(const char *behaviour) {
  const char *told = getenv("MOCK_NCCL");
  return told && strcmp(told, behaviour) == 0;
}

static dt_status fail_if_told(const char *call) {
  return is_told(call) ? DT_FAIL(DT_FAILED, "the mock could not %s.", call) : DT_OK;
}

static void describe(char *text, size_t capacity) { snprintf(text, capacity, "mock NCCL"); }

static dt_status listen_for_ranks(nccl_address *address) {
  (void)address;
  return fail_if_told("listen");
}

static dt_status connect_ranks(const nccl_address *address, int rank, int size, backend_device *device,
                               nccl_group **group) {
  (void)address, (void)rank, (void)size, (void)device;
  while (is_told("connect-hangs")) pause();
  DT_TRY(fail_if_told("connect"));
  *group = (nccl_group *)&is_aborted;
  return DT_OK;
}

static dt_status warm_up(nccl_group *group, backend_device *device, communicator *exchange) {
  (void)group, (void)device, (void)exchange;
  while (is_told("warm-up-hangs") && !is_aborted) clock_sleep(0.01);
  return fail_if_told("warm-up");
}

static dt_status poll_group(nccl_group *group) {
  (void)group;
  return DT_OK;
}

static void end_group(nccl_group *group) { *(atomic_bool *)group = true; }

const nccl_module nccl_functions = {.describe = describe,
                                    .listen = listen_for_ranks,
                                    .connect = connect_ranks,
                                    .warm_up = warm_up,
                                    .poll = poll_group,
                                    .abort = end_group,
                                    .close = end_group};

/* test_ops cpu|cuda [--list] [FILTER ...]
 *
 * Tests are named FAMILY/CASE/PRECISION. With filters, only those run whose names match one: a filter is a
 * shell pattern that may match anywhere, such as `lenet` or `fused/conv*bf16`. It exits 77 without a GPU.
 *
 * A bad address spoils a CUDA context for every later test. To give tests processes of their own:
 *   test_ops cuda --list | xargs -P 8 -n 40 test_ops cuda */
#include "tests/ops/harness.h"

#include <fnmatch.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SKIPPED = 77, MAX_TESTS = 8192, NAME_BYTES = 96 };

typedef struct {
  char **filters; /* ends with NULL */
  struct CMUnitTest tests[MAX_TESTS];
  subject subjects[MAX_TESTS];
  char names[MAX_TESTS][NAME_BYTES];
  size_t count;
} suite;

static bool is_wanted(const suite *s, const char *name) {
  for (char **filter = s->filters; *filter; filter++) {
    char pattern[2 * NAME_BYTES];
    snprintf(pattern, sizeof pattern, "*%s*", *filter);
    if (fnmatch(pattern, name, 0) == 0) return true;
  }
  return !s->filters[0];
}

static void add(suite *s, const char *family, const char *detail, CMUnitTestFunction test, subject of) {
  static const char *const precisions[PRECISION_COUNT] = {"fp32", "tf32", "bf16"};
  assert_true(s->count < MAX_TESTS);
  char *name = s->names[s->count];
  snprintf(name, NAME_BYTES, "%s%s%s/%s/%s", family, *family && *detail ? "-" : "", detail,
           of.net ? of.net->name : "all", precisions[of.precision]);
  if (!is_wanted(s, name)) return;
  s->subjects[s->count] = of;
  s->tests[s->count] = (struct CMUnitTest){name, test, .initial_state = &s->subjects[s->count]};
  s->count++;
}

static const training_mode *mode_named(const char *name) {
  const training_mode *mode = training_modes;
  while (strcmp(mode->name, name) != 0) mode++;
  return mode;
}

static void add_in_mode(suite *s, const char *family, CMUnitTestFunction test, subject of, const char *mode) {
  of.mode = mode_named(mode);
  add(s, family, of.mode->gradient_only ? "" : mode, test, of);
}

static void add_case(suite *s, subject of) {
  /* BPtrain's error is not its loss's gradient, and at a tie there is no gradient. */
  if (of.device->is_host && of.net->loss != LOSS_BPTRAIN && !of.net->exact)
    add_in_mode(s, "differences", test_finite_differences, of, "gradient");
  add_in_mode(s, "evaluation", test_evaluation, of, "gradient");
  if (of.net->many_outputs && of.precision == PRECISION_TF32)
    add_in_mode(s, "rounding", test_rounding, of, "gradient");
  for (of.mode = training_modes; of.mode < training_modes + training_mode_count; of.mode++)
    if (of.mode->every_case || of.net->every_mode) add(s, "", of.mode->name, test_training, of);
  add_in_mode(s, "repeats", test_repeats, of, "fused");
  add_in_mode(s, "faults", test_faults, of, "gradient");
  if (!of.net->every_mode) return;
  add_in_mode(s, "repeats", test_repeats, of, "captured");
  add_in_mode(s, "repeats", test_repeats, of, "clip");
  add_in_mode(s, "snapshots", test_snapshots, of, "adamw");
  add_in_mode(s, "faults", test_faults, of, "wire");
  add_in_mode(s, "faults", test_faults, of, "clip-bucket");
  add_in_mode(s, "sums", test_buckets, of, "bucket");
}

static void add_all(suite *s, backend_device *device) {
  subject of = {.device = device};
  add(s, "philox", "", test_philox, of);
  add(s, "copies", "", test_copies, of);
  add(s, "mix", "", test_mix, of);
  for (; of.precision <= (device->has_tensor_formats ? PRECISION_BF16 : PRECISION_FP32); of.precision++) {
    of.net = NULL;
    add(s, "matmul", "", test_matmul, of);
    add_in_mode(s, "draws", test_pool_draws, of, "gradient");
    for (of.net = net_cases; of.net < net_cases + net_case_count; of.net++)
      if (!of.net->gpu_only || !device->is_host || s->filters[0]) add_case(s, of);
  }
}

static int run(backend_device *device, bool list, char **filters) {
  static suite s;
  s.filters = filters;
  add_all(&s, device);
  if (s.count == 0) {
    fprintf(stderr, "no test matches\n");
    return EXIT_FAILURE;
  }
  for (size_t i = 0; i < s.count && list; i++) puts(s.names[i]);
  if (list) return EXIT_SUCCESS;
  printf("%s; %s\n", device->name, device->libraries);
  return _cmocka_run_group_tests(device->ops->name, s.tests, s.count, NULL, NULL) ? EXIT_FAILURE
                                                                                  : EXIT_SUCCESS;
}

int main(int argc, char **argv) {
  if (argc < 2 || (strcmp(argv[1], "cpu") != 0 && strcmp(argv[1], "cuda") != 0)) {
    fprintf(stderr, "usage: test_ops cpu|cuda [--list] [FILTER ...]\n");
    return 2;
  }
  setvbuf(stdout, NULL, _IOLBF, 0); /* so that results and complaints stay in order in one log */
  /* Opening the CPU also makes BLAS one-threaded, as the reference wants it. */
  backend_device *cpu, *device;
  if (backend_cpu()->device_open(0, omp_get_max_threads(), &cpu) != DT_OK) return EXIT_FAILURE;
  const backend *ops = backend_cpu();
  int count, result;
  if (strcmp(argv[1], "cuda") == 0 && (backend_cuda(&ops) != DT_OK || ops->device_count(&count) != DT_OK)) {
    printf("skipped: %s\n", error_message());
    result = SKIPPED;
  } else if (ops->device_open(0, omp_get_max_threads(), &device) != DT_OK) {
    fprintf(stderr, "%s\n", error_message());
    result = EXIT_FAILURE;
  } else {
    bool list = argc > 2 && strcmp(argv[2], "--list") == 0;
    result = run(device, list, argv + 2 + list);
    ops->device_close(device);
  }
  cpu->ops->device_close(cpu);
  return result;
}

/* test_ops cpu|cuda [--list | --kernels | --shard I/N] [FILTER ...]
 *
 * Tests are named FAMILY/CASE/PRECISION. With filters, only those run whose names match one: a filter is a
 * shell pattern that may match anywhere, such as `lenet` or `fused/conv*bf16`. On a GPU a test runs with the
 * fast paths and then without them. It exits 77 where the host has no GPU.
 *
 * --shard runs the I-th of every N tests, from 1, and --kernels prints kernels.txt. */
#include "tests/ops/harness.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SKIPPED = 77, MAX_TESTS = 8192, NAME_BYTES = 96 };

const char *const precision_names[PRECISION_COUNT] = {"fp32", "tf32", "bf16"};

typedef struct {
  char **filters; /* ends with NULL */
  long shard, shards, matched;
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
  assert_true(s->count < MAX_TESTS);
  char *name = s->names[s->count];
  snprintf(name, NAME_BYTES, "%s%s%s/%s/%s", family, *family && *detail ? "-" : "", detail,
           of.net ? of.net->name : "all", precision_names[of.precision]);
  if (!is_wanted(s, name) || s->matched++ % s->shards != s->shard - 1) return;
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
  /* BPtrain's two dy are not their losses' gradients, and at a tie there is no gradient. */
  if (of.device->is_host && of.net->loss != LOSS_BPTRAIN && of.net->loss != LOSS_LIKELIHOOD && !of.net->exact)
    add_in_mode(s, "differences", test_finite_differences, of, "gradient");
  if (!of.device->is_host) add_in_mode(s, "kernels", test_kernels, of, "gradient");
  add_in_mode(s, "evaluation", test_evaluation, of, "gradient");
  if (of.net->sequence) add_in_mode(s, "pieces", test_pieces, of, "gradient");
  if (of.net->many_outputs && of.precision == PRECISION_TF32)
    add_in_mode(s, "rounding", test_rounding, of, "gradient");
  for (of.mode = training_modes; of.mode < training_modes + training_mode_count; of.mode++)
    if (of.mode->every_case || of.net->every_mode) add(s, "", of.mode->name, test_training, of);
  add_in_mode(s, "repeats", test_repeats, of, "fused");
  add_in_mode(s, "faults", test_faults, of, "gradient");
  if (!of.net->every_mode) return;
  add_in_mode(s, "repeats", test_repeats, of, "captured");
  add_in_mode(s, "repeats", test_repeats, of, "clip");
  add_in_mode(s, "repeats", test_repeats, of, "sharded-captured");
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

static int run(backend_device *device, char **arguments) {
  static suite s;
  s.shard = s.shards = 1;
  const char *option = *arguments && strncmp(*arguments, "--", 2) == 0 ? *arguments++ : "";
  if (strcmp(option, "--shard") == 0 && *arguments) {
    char *slash;
    s.shard = strtol(*arguments++, &slash, 10);
    s.shards = *slash == '/' ? strtol(slash + 1, NULL, 10) : 0;
  }
  s.filters = arguments;
  if (s.shards > 0) add_all(&s, device);
  if (s.count == 0) {
    fprintf(stderr, "no test matches\n");
    return EXIT_FAILURE;
  }
  bool lists = strcmp(option, "--list") == 0, names_kernels = strcmp(option, "--kernels") == 0;
  for (size_t i = 0; i < s.count; i++) {
    if (lists) puts(s.names[i]);
    if (names_kernels && s.tests[i].test_func == test_kernels) kernels_print(&s.subjects[i], stdout);
  }
  if (lists || names_kernels) return EXIT_SUCCESS;
  printf("%s; %s\n", device->name, device->libraries);
  int failures = _cmocka_run_group_tests(device->ops->name, s.tests, s.count, NULL, NULL);
  /* A filter may pick just the cases that make close calls. */
  return failures == 0 && (s.filters[0] || close_calls_are_few()) ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Asks the driver's files and not the module, so that a module that does not load fails the tests. */
static bool host_has_gpu(void) {
  glob_t found = {0};
  int file = -1;
  glob("/dev/nvidia[0-9]*", 0, NULL, &found);
  for (size_t i = 0; i < found.gl_pathc && file < 0; i++) file = open(found.gl_pathv[i], O_RDONLY);
  globfree(&found);
  return file >= 0 && close(file) == 0;
}

int main(int argc, char **argv) {
  if (argc < 2 || (strcmp(argv[1], "cpu") != 0 && strcmp(argv[1], "cuda") != 0)) {
    fprintf(stderr, "usage: test_ops cpu|cuda [--list | --kernels | --shard I/N] [FILTER ...]\n");
    return 2;
  }
  setvbuf(stdout, NULL, _IOLBF, 0); /* so that results and complaints stay in order in one log */
  /* Opening the CPU also makes BLAS one-threaded, as the reference wants it. */
  backend_device *cpu, *device;
  if (backend_cpu()->device_open(0, omp_get_max_threads(), &cpu) != DT_OK) return EXIT_FAILURE;
  const backend *ops = backend_cpu();
  int count, result;
  if (strcmp(argv[1], "cuda") == 0 && (backend_cuda(&ops) != DT_OK || ops->device_count(&count) != DT_OK)) {
    result = host_has_gpu() ? EXIT_FAILURE : SKIPPED;
    printf("%s: %s\n", result == SKIPPED ? "skipped" : "there is a GPU, but dtrain cannot use it",
           error_message());
  } else if (ops->device_open(0, omp_get_max_threads(), &device) != DT_OK) {
    fprintf(stderr, "%s\n", error_message());
    result = EXIT_FAILURE;
  } else {
    result = run(device, argv + 2);
    ops->device_close(device);
  }
  cpu->ops->device_close(cpu);
  return result;
}

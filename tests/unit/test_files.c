/* Atomic replacement, and seeded round trips of every format. */
#include "base/random.h"
#include "src/formats/media/sound_part.h"
#include "src/formats/model/norm.h"
#include "src/formats/model/safetensors.h"
#include "src/formats/tables/table_writer.h"
#include "src/formats/weights/dense.h"
#include "tests/unit/support.h"

#include <ftw.h>
#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

enum { SEEDS = 12, MOST_VALUES = 200000 };

static char folder[] = "/tmp/dtrain-test-XXXXXX";

static int enter_folder(void **state) {
  (void)state;
  return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
  (void)facts, (void)kind, (void)place;
  return remove(path);
}

static int remove_folder(void **state) {
  (void)state;
  return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void assert_holds(const char *path, const char *expected) {
  char *text;
  OK(file_read_text(path, 100, &text));
  assert_string_equal(text, expected);
  free(text);
}

/* ---- Replacing ---- */

static void test_a_dead_writer_s_temporary_file_does_not_block(void **state) {
  (void)state;
  OK(file_replace("stale.tmp", "half of something long", 22));
  OK(file_replace("stale", "new", 3));
  assert_holds("stale", "new");
  assert_false(file_exists("stale.tmp"));
  OK(file_make_folders("stale.tmp/in/the/way"));
  OK(file_replace("stale", "newer", 5));
  assert_holds("stale", "newer");
}

static void test_two_writers_each_publish_a_whole_file(void **state) {
  (void)state;
  file_writer slow;
  OK(file_create("shared", &slow));
  OK(file_write(&slow, "slow", 4));
  fflush(slow.stream);
  OK(file_replace("shared", "the quick one", 13));
  assert_holds("shared", "the quick one");
  slow.previous = "shared.prev";
  OK(file_finish(&slow, DT_OK));
  assert_holds("shared", "slow");
  assert_holds("shared.prev", "the quick one");
}

static void test_a_write_that_does_not_fit_leaves_the_old_file(void **state) {
  (void)state;
  OK(file_replace("full", "old", 3));
  struct rlimit before;
  getrlimit(RLIMIT_FSIZE, &before);
  signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){8, before.rlim_max});
  dt_status status = file_replace("full", "more than eight bytes", 21);
  setrlimit(RLIMIT_FSIZE, &before);
  assert_int_equal(status, DT_FAILED);
  assert_non_null(strstr(error_message(), "Free some space"));
  assert_holds("full", "old");
  assert_false(file_exists("full.tmp"));
}

static void test_a_read_only_folder_is_refused(void **state) {
  (void)state;
  OK(file_make_folders("locked"));
  OK(file_replace("locked/file", "old", 3));
  assert_int_equal(chmod(".", 0755) | chmod("locked", 0555), 0);
  uid_t user = geteuid();
  if (user == 0 && seteuid(65534) != 0) skip(); /* root may write anywhere */
  dt_status status = file_replace("locked/file", "new", 3);
  assert_int_equal(seteuid(user) | chmod("locked", 0755), 0);
  assert_int_equal(status, DT_BAD_INPUT);
  assert_non_null(strstr(error_message(), "a folder that you can write to"));
  assert_holds("locked/file", "old");
}

static void test_a_link_and_the_permissions_survive(void **state) {
  (void)state;
  OK(file_replace("private", "old", 3));
  assert_int_equal(chmod("private", 0600) | symlink("private", "link"), 0);
  OK(file_replace("link", "new", 3));
  assert_holds("private", "new");
  struct stat facts;
  assert_int_equal(stat("private", &facts), 0);
  assert_int_equal(facts.st_mode & 0777, 0600);
}

/* ---- Round trips ---- */

typedef struct {
  uint32_t seed, drawn;
} draws;

static uint32_t draw(draws *d) { return random_philox(d->seed, d->drawn++, 0, 0, 0).word[0]; }

static int draw_size(draws *d, int most) { return 1 + (int)(draw(d) % (uint32_t)most); }

/* Any finite bit pattern, denormals included. */
static void draw_floats(draws *d, float *values, size_t count) {
  for (size_t i = 0; i < count; i++) do
      memcpy(&values[i], &(uint32_t){draw(d)}, sizeof(float));
    while (!isfinite(values[i]));
}

static void round_trip_table(const char *path, draws *d, element_kind kind) {
  static float written[MOST_VALUES], read[MOST_VALUES];
  table_layout layout = {.format = format_from_name(path),
                         .row = {.rank = draw_size(d, 4) - 1, .width = 1, .kind = kind},
                         .little_endian = d->seed % 2};
  for (int axis = 0; axis < layout.row.rank; axis++) {
    layout.row.dims[axis] = draw_size(d, 12);
    layout.row.width *= layout.row.dims[axis];
  }
  layout.rows = draw_size(d, MOST_VALUES / layout.row.width / (d->seed % 4 ? 20 : 1));
  dt_type type = kind == ELEMENT_BYTE ? DT_U8 : kind == ELEMENT_INTEGER ? DT_I32 : DT_F32;
  size_t row_bytes = (size_t)layout.row.width * type_bytes(type);
  draw_floats(d, written, (size_t)(layout.rows * layout.row.width));
  int64_t cut = draw_size(d, (int)layout.rows) - 1, rest = layout.rows - cut;

  table_writer *writer;
  OK(table_create(path, &layout, &writer));
  OK(table_append(writer, written, cut));
  OK(table_end_sentence(writer));
  OK(table_finish(writer, table_append(writer, (char *)written + cut * row_bytes, rest)));

  table *t;
  OK(table_open(path, &t));
  assert_int_equal(t->format, layout.format);
  assert_int_equal(t->rows, layout.rows);
  assert_int_equal(t->row.width, layout.row.width);
  assert_int_equal(t->row.kind, kind);
  assert_int_equal(t->starts[1], layout.format->marks_sentences ? cut : layout.rows);
  if (t->format == &npy_format || t->format == &idx_format)
    assert_memory_equal(&t->row, &layout.row, sizeof t->row);
  OK(table_read(t, cut, rest, type, (char *)read + cut * row_bytes));
  OK(table_read(t, 0, cut, type, read));
  assert_memory_equal(read, written, (size_t)layout.rows * row_bytes);
  assert_int_equal(table_read(t, cut, rest + 1, type, read), DT_BAD_INPUT);
  table_close(t);
}

static void test_tables_come_back(void **state) {
  (void)state;
  for (draws d = {0}; d.seed < SEEDS; d.seed++) {
    round_trip_table("t.npy", &d, d.seed % 3);
    round_trip_table("t.idx", &d, d.seed % 3);
    round_trip_table("t.idx.gz", &d, d.seed % 3);
    round_trip_table("t.pfile", &d, d.seed % 3 ? ELEMENT_REAL : ELEMENT_INTEGER);
    round_trip_table("t.htk", &d, ELEMENT_REAL);
  }
}

static void test_dense_weights_come_back(void **state) {
  (void)state;
  static float values[MOST_VALUES];
  for (draws d = {0}; d.seed < SEEDS; d.seed++) {
    dense_stack stack = {.count = draw_size(&d, 12), .values = values};
    for (int i = 0; i < stack.count; i++)
      stack.layers[i] = (dense_layer){i ? stack.layers[i - 1].outputs : draw_size(&d, 40), draw_size(&d, 40)};
    draw_floats(&d, values, dense_stack_parameters(&stack));
    const file_format *const formats[] = {&wts_format, &bin_format, &txt_format};
    for (size_t i = 0; i < sizeof formats / sizeof(void *); i++) {
      dense_stack read = stack;
      OK(formats[i]->dense->write("w", &stack));
      OK(formats[i]->dense->read("w", &read));
      assert_memory_equal(read.layers, stack.layers, sizeof stack.layers);
      assert_memory_equal(read.values, values, dense_stack_parameters(&stack) * sizeof(float));
      free(read.values);
    }
  }
}

static void test_statistics_come_back(void **state) {
  (void)state;
  for (draws d = {0}; d.seed < SEEDS; d.seed++) {
    norm written, read;
    OK(norm_create(draw_size(&d, 300), &written));
    draw_floats(&d, written.mean, (size_t)written.width);
    draw_floats(&d, written.scale, (size_t)written.width);
    OK(norm_write("n", &written));
    OK(norm_read("n", written.width, &read));
    assert_memory_equal(read.mean, written.mean, (size_t)written.width * sizeof(float));
    assert_memory_equal(read.scale, written.scale, (size_t)written.width * sizeof(float));
    norm_free(&written);
    norm_free(&read);
  }
}

static void test_tensors_come_back_aligned(void **state) {
  (void)state;
  for (draws d = {0}; d.seed < SEEDS; d.seed++) {
    float values[200], read[200];
    draw_floats(&d, values, 200);
    tensor tensors[] = {{"bytes", "U8", 1, {draw_size(&d, 9)}, .values = values},
                        {"empty", "F32", 2, {0, 3}, .values = values},
                        {"matrix", "F32", 2, {draw_size(&d, 9), draw_size(&d, 9)}, .values = values},
                        {"scalar", "F64", 0, {0}, .values = values}};
    const size_t bytes[] = {1, 4, 4, 8};
    json_t *metadata = json_pack("{s:s}", "note", "\"checksum\":\"xxh3:0123456789abcdef\" é");
    OK(safetensors_write("s", &(safetensors_content){tensors, 4, metadata, .is_final = d.seed % 2}));
    safetensors file;
    OK(safetensors_open("s", &file));
    assert_int_equal(file.has_checksum, d.seed % 2);
    assert_true(json_equal(json_object_get(file.metadata, "note"), json_object_get(metadata, "note")));
    for (int i = 0; i < 4; i++) {
      OK(safetensors_read(&file, tensors[i].name, tensors[i].dtype, tensor_count(&tensors[i]), read));
      assert_memory_equal(read, values, (size_t)tensor_count(&tensors[i]) * bytes[i]);
      assert_int_equal((size_t)safetensors_find(&file, tensors[i].name)->offset % bytes[i], 0);
    }
    safetensors_close(&file);
    json_decref(metadata);
  }
}

/* Its writer's count of bytes has wrapped round to 4. The file is sparse. */
static void test_a_wav_past_4_gib_is_read_that_far_with_a_warning(void **state) {
  (void)state;
  char start[100] = "RIFF\x28\0\0\0WAVEfmt \x10\0\0\0\1\0\1\0\x80\x3e\0\0\0\x7d\0\0\2\0\x10\0data\4\0\0\0";
  memset(start + 44, 1, sizeof start - 44);
  OK(file_replace("long.wav", start, sizeof start));
  assert_int_equal(truncate("long.wav", 44 + (INT64_C(1) << 32) + 4), 0);
  file_reader file;
  sound_part part;
  uint32_t size;
  OK(file_open("long.wav", &file));
  assert_true(sound_part_find(&file, 0, &part));
  OK(sound_part_read(&file, &part, 40, &size, sizeof size));
  file_close(&file);
  assert_int_equal(size, UINT32_MAX - 1);
  assert_true(part.fault && strstr(part.fault, "only the first 4 GiB"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_a_dead_writer_s_temporary_file_does_not_block),
      cmocka_unit_test(test_two_writers_each_publish_a_whole_file),
      cmocka_unit_test(test_a_write_that_does_not_fit_leaves_the_old_file),
      cmocka_unit_test(test_a_read_only_folder_is_refused),
      cmocka_unit_test(test_a_link_and_the_permissions_survive),
      cmocka_unit_test(test_tables_come_back),
      cmocka_unit_test(test_dense_weights_come_back),
      cmocka_unit_test(test_statistics_come_back),
      cmocka_unit_test(test_tensors_come_back_aligned),
      cmocka_unit_test(test_a_wav_past_4_gib_is_read_that_far_with_a_warning),
  };
  return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}

#include "src/config/keys.h"
#include "tests/unit/support.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define READ(settings, command, ...) read_words(settings, command, (const char *[]){__VA_ARGS__, NULL})

static dt_status read_words(config *settings, command_id command, const char *const *words) {
  int count = 0;
  while (words[count]) count++;
  config_free(settings);
  return config_read(settings, command, count, words);
}

static void assert_message_has(const char *part) {
  if (!strstr(error_message(), part)) fail_msg("\"%s\" is not in: %s", part, error_message());
}

static const char recipe_path[] = "my recipés/a.ini";

static dt_status read_recipe(config *settings, const char *text) {
  assert_int_equal(file_replace(recipe_path, text, strlen(text)), DT_OK);
  return READ(settings, COMMAND_TRAIN, recipe_path);
}

/* Each test has empty settings, and works in a folder of its own. */
static int set_up(void **state) {
  char folder[] = "config-XXXXXX";
  *state = calloc(1, sizeof(config));
  return !mkdtemp(folder) || chdir(folder) || file_make_folders("my recipés") ||
         unsetenv("SLURM_ARRAY_TASK_ID");
}

static int tear_down(void **state) {
  config_free(*state);
  free(*state);
  unlink(recipe_path);
  char *folder = getcwd(NULL, 0);
  int failed = !folder || rmdir("my recipés") || chdir("..") || rmdir(folder);
  free(folder);
  return failed;
}

static void test_every_command_has_its_defaults(void **state) {
  config *c = *state;
  assert_int_equal(READ(c, COMMAND_TRAIN, "net=dense:1"), DT_OK);
  assert_true(c->bunch == 128 && c->epochs == 10 && c->seed == 1 && c->shuffle && c->rank_timeout == 600);
  assert_true(c->lr.values[0] == 0.01 && c->precision == PRECISION_TF32 && c->snr.low == -5 &&
              c->snr.high == 20);
  assert_true(CONFIG_GIVEN(c, net) && !CONFIG_GIVEN(c, bunch) && !CONFIG_GIVEN(c, loss));
  assert_string_equal(c->out, "runs/run");
  assert_int_equal(READ(c, COMMAND_TRAIN, "optimizer=adamw"), DT_OK);
  assert_true(c->lr.values[0] == 0.001);
  assert_int_equal(READ(c, COMMAND_EVAL, "runs/lr=0.1/model.safetensors"), DT_OK);
  assert_true(c->precision == PRECISION_FP32 && c->operand_count == 1);
}

static void test_no_command_has_a_name_twice(void **state) {
  (void)state;
  for (const config_key *key = config_keys; key < config_keys + config_key_count; key++)
    for (unsigned command = 1; command <= key->commands; command *= 2)
      if (key->commands & command) assert_ptr_equal(key_find(command, key->name), key);
}

static void test_choices_name_their_enums(void **state) {
  config *c = *state;
  assert_int_equal(READ(c, COMMAND_TRAIN, "loss=sse", "precision=BF16", "wire=bf16", "device=cpu", "comm=mpi",
                        "schedule=newbob", "labels=values", "normalize=both"),
                   DT_OK);
  assert_true(c->loss == LOSS_SSE && c->precision == PRECISION_BF16 && c->wire == DT_BF16 &&
              c->device == DEVICE_CPU);
  assert_true(c->comm == TRANSPORT_MPI && c->schedule == SCHEDULE_NEWBOB && c->labels == LABELS_VALUES);
  assert_int_equal(c->normalize, NORMALIZE_BOTH);
}

static void test_units_and_lists(void **state) {
  config *c = *state;
  assert_int_equal(READ(c, COMMAND_TRAIN, "--batch=7", "time_limit=1-02:03:04", "rank_timeout=1.5m",
                        "cache=1.5G", "checkpoint_every=500", "lr=1,1,0.5", "momentum=0, 0.9",
                        "input_scale=1/255", "snr=3"),
                   DT_OK);
  assert_true(c->bunch == 7 && c->time_limit == 93784 && c->rank_timeout == 90 && c->cache == 1610612736);
  assert_true(c->checkpoint_every.steps == 500 && c->checkpoint_every.seconds == 0);
  assert_true(c->lr.count == 3 && number_list_at(c->lr, 1) == 1 && number_list_at(c->lr, 99) == 0.5);
  assert_true(c->momentum.values[1] == 0.9 && c->input_scale == 1.0 / 255 && c->snr.low == 3 &&
              c->snr.high == 3);
}

static void test_bad_values_name_their_cause(void **state) {
  static const char *const cases[][2] = {
      {"lr=0,01", "decimal comma"},
      {"lr=1,5", "decimal comma"},
      {"lr=2,5e-3", "decimal comma"},
      {"lr=0.1,0,05", "decimal comma"},
      {"momentum=0,9", "decimal comma"},
      {"clip=0,5", "decimal point"},
      {"lr=nan", "Write a number"},
      {"lr=1e999", "Write a number"},
      {"lr=0.1x", "Write a number"},
      {"lr=", "Write a number"},
      {"lr=0.1,", "Write a number"},
      {"lr=-1", "at least 0"},
      {"momentum=1", "below 1"},
      {"bunch=0", "at least 1"},
      {"bunch=1.5", "whole number"},
      {"bunch=4294967297", "at most"},
      {"seed=99999999999999999999", "whole number"},
      {"context=4", "odd"},
      {"time_limit=60", "unit"},
      {"time_limit=4:00", "4:00:00"},
      {"cache=2X", "500M"},
      {"checkpoint_every=0", "above zero"},
      {"snr=20:5", "low:high"},
      {"rate=44100", "8000 or 16000"},
      {"shuffle=maybe", "true or false"},
      {"loss=l2", "mse|mae"},
      {"epohcs=1", "mean epochs?"},
      {"learning_rate=1", "mean lr?"},
      {"batch_size=1", "mean batch?"},
      {"weight-decay=1", "mean weight_decay?"},
      {"LR=1", "mean lr?"},
      {"zzzzzz=1", "--help"},
      {"--lr", "key=value"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    if (READ(*state, COMMAND_TRAIN, cases[i][0]) != DT_BAD_INPUT) fail_msg("%s was taken", cases[i][0]);
    assert_message_has(cases[i][1]);
  }
}

static void test_recipes_as_people_save_them(void **state) {
  static const char *const spellings[] = {
      "net = dense:3 relu\ntrain_x = da ta/é#1.npy\nshuffle = false\nlr = 0.5\n",
      "\xEF\xBB\xBFnet = dense:3 relu\r\ntrain_x = da ta/é#1.npy\r\nshuffle = No\r\nlr = 0.5",
      "net=dense:3 relu\rtrain_x=da ta/é#1.npy\rshuffle=OFF\rlr=.5\r",
      "\t net\t=\t\"dense:3 relu\"\t\n\ntrain_x = 'da ta/é#1.npy' # it's here\nshuffle = 0 # no\nlr = "
      "5e-1#half\n",
      "# C:\\\nnet = “dense:3 relu”\n; note\ntrain_x\xC2\xA0=\xC2\xA0"
      "da ta/é#1.npy  # x\n--shuffle=false\nlr=9\nlr=0.5",
      "net =\r\n  dense:3 # k=3\r\n\r\n  # then\r\n\trelu \r\n  train_x = da ta/é#1.npy\nshuffle=0\nlr=.5",
      "train_x = da ta/é#1.npy\nshuffle=0\nlr=.5\nnet = dense:3 # first\n relu",
  };
  config *c = *state;
  for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
    assert_int_equal(read_recipe(c, spellings[i]), DT_OK);
    assert_string_equal(c->net, "dense:3 relu");
    assert_string_equal(c->train_x, "my recipés/da ta/é#1.npy");
    assert_true(!c->shuffle && c->lr.count == 1 && c->lr.values[0] == 0.5);
    assert_string_equal(c->out, "runs/a");
  }
  assert_int_equal(read_recipe(c, "net = a\\\r\nb\ntrain_x = a.npy, /b*.npy,c"), DT_OK);
  assert_string_equal(c->net, "a   b");
  assert_string_equal(c->train_x, "my recipés/a.npy,/b*.npy,my recipés/c");
}

static void test_bad_recipes_name_their_line(void **state) {
  static const char *const cases[][2] = {
      {"net = a \\\n b\r\n\nlr = 0,1\n", "a.ini, line 4: lr=0,1"},
      {"[train]\n", "line 1: a recipe has no sections"},
      {"\nlr: 0.1\n", "line 2: expected key = value"},
      {"net = dense:3\nconv:6,k=5\n", "line 2: expected key = value"},
      {"net = dense:3\n  lr = 1\n  relu\n", "line 3: expected key = value"},
      {"net = \"dense:3\n", "quote"},
      {"epoch = 3\n", "line 1: unknown key epoch. Did you mean epochs?"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    assert_int_equal(read_recipe(*state, cases[i][0]), DT_BAD_INPUT);
    assert_message_has(cases[i][1]);
  }
}

static void test_the_command_line_wins(void **state) {
  config *c = *state;
  assert_int_equal(read_recipe(c, "bunch = bad\nvalid_x = v\ntrain_x = a\ntrain_y = b"), DT_BAD_INPUT);
  assert_int_equal(setenv("SLURM_ARRAY_TASK_ID", "7", 1), 0);
  assert_int_equal(READ(c, COMMAND_TRAIN, "batch=5", recipe_path, "valid_x=", "train_x=here"), DT_OK);
  assert_true(c->bunch == 5 && !c->valid_x && !CONFIG_GIVEN(c, valid_x));
  assert_string_equal(c->train_x, "here");
  assert_string_equal(c->train_y, "my recipés/b");
  assert_string_equal(c->out, "runs/a-7");
}

static void test_bptrain_has_its_own_rules(void **state) {
  config *c = *state;
  assert_int_equal(READ(c, COMMAND_BPTRAIN, "spare=1", "momentum=bad", "momentum=0.5", "weightcost=1",
                        "weightcost=", "layersizes=903,64,129", "MLflag=0"),
                   DT_OK);
  assert_true(c->bptrain.momentum == 0.5 && c->bptrain.weightcost == 0 &&
              !CONFIG_GIVEN(c, bptrain.weightcost));
  assert_true(c->bptrain.layersizes.count == 3 && c->bptrain.layersizes.values[2] == 129);
  assert_true(CONFIG_GIVEN(c, bptrain.MLflag) && c->precision == PRECISION_FP32);
}

static void test_a_recipe_records_the_audio_keys_that_count(void **state) {
  config *c = *state;
  assert_int_equal(READ(c, COMMAND_TRAIN, "clean=a", "snr=-2.5:7"), DT_OK);
  char *mixed, *paired, *recorded;
  assert_int_equal(config_recipe(c, &mixed), DT_OK);
  assert_int_equal(config_set(c, "noisy", "b"), DT_OK);
  assert_int_equal(config_recipe(c, &paired), DT_OK);
  assert_int_equal(config_set(c, "pair_level", "recorded"), DT_OK);
  assert_int_equal(config_recipe(c, &recorded), DT_OK);
  assert_true(strstr(mixed, "\nsnr = -2.5:7\n") && strstr(mixed, "\naugment = true\n"));
  assert_true(strstr(paired, "\ntarget = mask\n") && !strstr(paired, "\nsnr") &&
              strstr(paired, "\naugment = true\n"));
  assert_true(strstr(recorded, "\npair_level = recorded\n") && !strstr(recorded, "\naugment"));
  free(mixed);
  free(paired);
  free(recorded);
}

static void test_a_written_recipe_reads_back(void **state) {
  config *c = *state, back = {0};
  assert_int_equal(READ(c, COMMAND_TRAIN, "net=dense:3\nrelu", "train_x=a #1.npy,b*.npy", "lr=1.0,0.0",
                        "cache=3M", "threads=2", "train_range=0-5", "snr=-2.5:7"),
                   DT_OK);
  CONFIG_RESOLVE(c, input_scale, 1.0 / 255);
  char *text, *folder = getcwd(NULL, 0);
  assert_int_equal(config_recipe(c, &text), DT_OK);
  assert_true(strstr(text, folder) && !strstr(text, "threads") && !strstr(text, "\nout") &&
              !strstr(text, "\nloss"));
  assert_true(!strstr(text, "\nsnr") && !strstr(text, "\ntarget")); /* neither counts without audio */
  assert_int_equal(config_read_text(&back, text, "checkpoint"), DT_OK);
  free(text);
  free(folder);
  config_change change;
  assert_false(config_differs(&back, c, 0, &change));
  assert_true(back.input_scale == 1.0 / 255 && back.lr.count == 2 && back.cache == 3 << 20);

  assert_int_equal(config_set(c, "epochs", "99"), DT_OK);
  assert_int_equal(config_set(c, "train_x", "moved.npy"), DT_OK);
  assert_false(config_differs(&back, c, KEY_RESUMABLE | KEY_FILES, &change));
  assert_true(config_differs(&back, c, KEY_RESUMABLE, &change));
  assert_string_equal(change.key, "train_x");
  assert_int_equal(config_set(c, "loss", "mse"), DT_OK);
  assert_true(config_differs(&back, c, KEY_RESUMABLE | KEY_FILES, &change));
  assert_string_equal(change.before, "unset");
  assert_string_equal(change.after, "mse");
  config_free(&back);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(test_every_command_has_its_defaults),
      TEST(test_no_command_has_a_name_twice),
      TEST(test_choices_name_their_enums),
      TEST(test_units_and_lists),
      TEST(test_bad_values_name_their_cause),
      TEST(test_recipes_as_people_save_them),
      TEST(test_bad_recipes_name_their_line),
      TEST(test_the_command_line_wins),
      TEST(test_bptrain_has_its_own_rules),
      TEST(test_a_written_recipe_reads_back),
      TEST(test_a_recipe_records_the_audio_keys_that_count),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

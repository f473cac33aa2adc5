/* The input is a script, a NUL, and the archive a.ark beside it. */
#include "tests/fuzz/support.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static char folder[] = "/tmp/fuzz-XXXXXX", script[64], archive[64];

static void remove_files(void) { remove(script), remove(archive), rmdir(folder); }

static void write_file(const char *path, const uint8_t *data, size_t size) {
  FILE *file = fopen(path, "wb");
  REQUIRE(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!script[0]) {
    REQUIRE(mkdtemp(folder) && atexit(remove_files) == 0);
    snprintf(script, sizeof script, "%s/a.scp", folder);
    snprintf(archive, sizeof archive, "%s/a.ark", folder);
  }
  size_t length = strnlen((const char *)data, size);
  if (length == size || memchr(data, '/', length)) return 0; /* it is not to name files elsewhere */
  write_file(script, data, length);
  write_file(archive, data + length + 1, size - length - 1);
  error_set("%s", "");
  fuzz_table_at(script, &kaldi_script_format);
  return 0;
}

#include "src/train/monitor/tensorboard.h"

#include <src/train/monitor/event.pb-c.h>

#include <endian.h>
#include <jansson.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MOST_SCALARS = 32, TAG_BYTES = 64, EVENT_MOST_BYTES = MOST_SCALARS * (TAG_BYTES + 16) };

/* ---- TFRecords: a 64-bit length and then an event, each followed by its checksum, little-endian ---- */

/* CRC-32C, rotated and offset. */
static uint32_t checksum(const uint8_t *bytes, size_t count) {
  uint32_t crc = ~0u;
  for (size_t i = 0; i < count; i++) {
    crc ^= bytes[i];
    for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
  }
  crc = ~crc;
  return htole32((crc >> 15 | crc << 17) + 0xA282EAD8);
}

static void write_checked(FILE *stream, const void *bytes, size_t count) {
  uint32_t sum = checksum(bytes, count);
  fwrite(bytes, 1, count, stream);
  fwrite(&sum, sizeof sum, 1, stream);
}

static bool read_checked(FILE *stream, void *bytes, size_t count) {
  uint32_t sum;
  return fread(bytes, count, 1, stream) == 1 && fread(&sum, sizeof sum, 1, stream) == 1 &&
         sum == checksum(bytes, count);
}

static void forget_earlier(event_file *file) {
  if (file->earlier) fclose(file->earlier);
  file->earlier = NULL;
}

/* The time of the old event in this place, if it is whole and as long as the new one; else the present. */
static double next_wall_time(event_file *file, size_t count) {
  uint64_t length;
  uint8_t bytes[EVENT_MOST_BYTES];
  Tensorboard__Event *old = NULL;
  if (file->earlier && read_checked(file->earlier, &length, sizeof length) && le64toh(length) == count &&
      read_checked(file->earlier, bytes, count))
    old = tensorboard__event__unpack(NULL, count, bytes);
  if (old) {
    double seconds = old->wall_time;
    tensorboard__event__free_unpacked(old, NULL);
    return seconds;
  }
  forget_earlier(file);
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void write_event(event_file *file, Tensorboard__Event *event) {
  uint8_t bytes[EVENT_MOST_BYTES];
  event->wall_time = next_wall_time(file, tensorboard__event__get_packed_size(event));
  size_t count = tensorboard__event__pack(event, bytes);
  uint64_t length = htole64(count);
  write_checked(file->stream, &length, sizeof length);
  write_checked(file->stream, bytes, count);
}

/* ---- The file ---- */

bool tensorboard_open(const char *path, event_file *file) {
  file->earlier = fopen(path, "re");
  file->stream = fopen(path, file->earlier ? "r+e" : "we");
  if (!file->stream) return false;
  Tensorboard__Event event = TENSORBOARD__EVENT__INIT;
  event.file_version = "brain.Event:2";
  write_event(file, &event);
  return true;
}

bool tensorboard_cut(event_file *file) {
  forget_earlier(file);
  return fflush(file->stream) == 0 && ftruncate(fileno(file->stream), ftello(file->stream)) == 0;
}

static void add_scalars(event_file *file, json_t *fields, const char *kind, int64_t step) {
  char tags[MOST_SCALARS][TAG_BYTES];
  Tensorboard__Summary__Value values[MOST_SCALARS], *listed[MOST_SCALARS];
  Tensorboard__Summary summary = TENSORBOARD__SUMMARY__INIT;
  summary.value = listed;
  bool is_epoch = strcmp(kind, "epoch") == 0;
  const char *name;
  json_t *number;
  json_object_foreach(fields, name, number) {
    size_t i = summary.n_value;
    if (!json_is_number(number) || strcmp(name, "step") == 0 || i == MOST_SCALARS) continue;
    snprintf(tags[i], TAG_BYTES, "%s%s%s", is_epoch ? "" : kind, is_epoch ? "" : "/", name);
    tensorboard__summary__value__init(&values[i]);
    values[i].tag = tags[i];
    values[i].simple_value = (float)json_number_value(number);
    listed[summary.n_value++] = &values[i];
  }
  Tensorboard__Event event = TENSORBOARD__EVENT__INIT;
  event.has_step = true;
  event.step = step;
  event.summary = &summary;
  write_event(file, &event);
}

void tensorboard_add(event_file *file, const char *line) {
  json_t *fields = json_loads(line, 0, NULL);
  const char *kind;
  json_int_t step;
  if (json_unpack(fields, "{s:s, s:I}", "kind", &kind, "step", &step) == 0)
    add_scalars(file, fields, kind, step);
  json_decref(fields);
}

void tensorboard_close(event_file *file) {
  forget_earlier(file);
  if (file->stream) fclose(file->stream);
  file->stream = NULL;
}

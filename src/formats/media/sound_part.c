#include "src/formats/media/sound_part.h"

#include "base/integer.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

const char sound_part_cut_off[] = "is cut off or damaged: some of its audio is missing. Copy it again";
static const char unfinished[] = "holds more audio than its header says, as when a recorder is interrupted. "
                                 "All of it is read";
static const char too_long[] = "is longer than its header can say, so only the first 4 GiB are read. Save it "
                               "as RF64 or FLAC";

typedef struct container container;

struct container {
  const char *magic; /* ? stands for any byte */
  int magic_bytes;
  void (*measure)(const file_reader *, const container *, sound_part *);
  bool big_endian;
  /* Of a container made of chunks: a name, a size and a body each. */
  const char *audio_chunk;
  int first_chunk, name_bytes, size_bytes, alignment;
  int counted_header; /* the bytes that a size counts beside the body */
};

/* ---- Bytes ---- */

/* What lies beyond the end, or cannot be read, is zeros: the decoder is the one to report that. */
static void peek(const file_reader *file, int64_t at, void *to, int64_t bytes) {
  memset(to, 0, (size_t)bytes);
  if (at < file->bytes) (void)file_read_at(file, at, to, (size_t)min64(bytes, file->bytes - at));
}

static uint64_t peek_number(const file_reader *file, int64_t at, int bytes, bool big_endian) {
  uint8_t field[8];
  peek(file, at, field, bytes);
  uint64_t value = 0;
  for (int i = 0; i < bytes; i++) value = value << 8 | field[big_endian ? i : bytes - 1 - i];
  return value;
}

static bool has_bytes(const file_reader *file, int64_t at, const char *pattern, int bytes) {
  char found[16];
  peek(file, at, found, bytes);
  for (int i = 0; i < bytes; i++)
    if (pattern[i] != '?' && pattern[i] != found[i]) return false;
  return true;
}

static void patch_number(sound_part *part, int64_t at, int bytes, bool big_endian, uint64_t value) {
  part->patch_at = at;
  part->patch_bytes = bytes;
  uint64_t field = big_endian ? htobe64(value << (64 - 8 * bytes)) : htole64(value);
  memcpy(part->patch, &field, sizeof field);
}

static const container *container_at(const file_reader *file, int64_t at);

/* The next header of the same container, or the end of the file. A magic has at least 48 fixed bits. */
static int64_t next_header(const file_reader *file, const container *kind, int64_t from) {
  char block[1 << 15];
  for (; from < file->bytes; from += (int64_t)sizeof block - 3) {
    peek(file, from, block, sizeof block);
    for (char *at = block; (at = memmem(at, (size_t)(block + sizeof block - at), kind->magic, 4)); at++)
      if (has_bytes(file, from + (at - block), kind->magic, kind->magic_bytes)) return from + (at - block);
  }
  return file->bytes;
}

/* ---- Containers whose header gives the audio's size ---- */

/* Where the chunk at `at` ends, padding included; 0 if no chunk that fits the file is there. */
static int64_t chunk_end(const file_reader *file, const container *kind, int64_t at) {
  if (!kind->audio_chunk) return 0;
  char name[4];
  peek(file, at, name, sizeof name);
  for (size_t i = 0; i < sizeof name; i++)
    if (name[i] < ' ' || name[i] > '~') return 0;
  int64_t body = at + kind->name_bytes + kind->size_bytes;
  uint64_t size = peek_number(file, at + kind->name_bytes, kind->size_bytes, kind->big_endian) -
                  (uint64_t)kind->counted_header;
  if (body > file->bytes || size > (uint64_t)(file->bytes - body)) return 0;
  return body + divide_up((int64_t)size, kind->alignment) * kind->alignment;
}

/* Whether what follows the announced audio is more audio, and not a tag, padding or a few stray bytes. */
static bool is_more_audio(const file_reader *file, int64_t at, int64_t end) {
  static const char *const tags[] = {"ID3", "id3 ", "TAG", "APETAGEX", "LIST"};
  for (size_t i = 0; i < sizeof tags / sizeof *tags; i++)
    if (has_bytes(file, at, tags[i], (int)strlen(tags[i]))) return false;
  if (end - at < 64) return false;
  for (char block[4096]; at < end; at += (int64_t)sizeof block) {
    peek(file, at, block, sizeof block);
    for (int64_t i = 0; i < min64(sizeof block, end - at); i++)
      if (block[i]) return true;
  }
  return false;
}

enum { EMPTY_BYTES = 8 }; /* an audio chunk without samples has up to this many */

/* Writers that do not know a length put that of no audio, or about the greatest signed or unsigned number. */
static bool is_placeholder(uint64_t size) {
  return size <= EMPTY_BYTES || (size >= 0x7E000000 && size <= 0x80000100) ||
         (size >= 0xFFFFFF00 && size <= UINT32_MAX) || size >= UINT64_C(1) << 62;
}

/* The size of the audio, which starts at `body`, is in the `bytes` at `field`. */
static void settle_size(const file_reader *file, const container *kind, int64_t field, int bytes,
                        int64_t body, sound_part *part) {
  uint64_t stated = peek_number(file, field, bytes, kind->big_endian);
  uint64_t size = stated ? stated - (uint64_t)kind->counted_header : 0;
  int64_t padded = INT64_MAX;
  if (size <= (uint64_t)(file->bytes - body)) {
    int64_t end = body + (int64_t)size;
    padded = body + divide_up((int64_t)size, kind->alignment) * kind->alignment;
    /* Not every writer pads. */
    int64_t after = container_at(file, end) || (!chunk_end(file, kind, padded) && chunk_end(file, kind, end))
                        ? end
                        : padded;
    int64_t first = after;
    while (!container_at(file, after) && chunk_end(file, kind, after)) after = chunk_end(file, kind, after);
    part->end = container_at(file, after) ? after : next_header(file, kind, after);
    if (after > first || after == part->end || after >= file->bytes) return;
  }
  part->end = next_header(file, kind, body);
  if (part->end >= padded && size && !is_more_audio(file, padded, part->end)) return;
  uint64_t held = (uint64_t)(part->end - body + kind->counted_header);
  /* libsndfile, and sox with it, ends its output to a pipe with the header that it could not go back to. */
  bool is_trailer = part->start > 0 && part->end - body <= EMPTY_BYTES;
  if (!is_placeholder(size) && !is_trailer && held != stated)
    part->fault = held < stated ? sound_part_cut_off : unfinished;
  if (bytes == 4 && held >= UINT32_MAX) {
    held = UINT32_MAX - 1;
    part->fault = too_long;
  }
  patch_number(part, field, bytes, kind->big_endian, held);
}

static void measure_chunks(const file_reader *file, const container *kind, sound_part *part) {
  int64_t at = part->start + kind->first_chunk;
  while (at && !has_bytes(file, at, kind->audio_chunk, 4)) at = chunk_end(file, kind, at);
  int64_t field = at + kind->name_bytes, body = field + kind->size_bytes;
  if (!at || body > file->bytes) return;
  if (has_bytes(file, part->start, "RF64????WAVEds64", 16))
    settle_size(file, kind, part->start + 28, 8, body, part);
  else
    settle_size(file, kind, field, kind->size_bytes, body, part);
}

static void measure_au(const file_reader *file, const container *kind, sound_part *part) {
  int64_t body = part->start + (int64_t)peek_number(file, part->start + 4, 4, kind->big_endian);
  if (body >= part->start + 24 && body <= file->bytes)
    settle_size(file, kind, part->start + 8, 4, body, part);
}

/* ---- The others ---- */

/* libsndfile reads SPHERE to the end, whatever sample_count says. */
static void measure_sphere(const file_reader *file, const container *kind, sound_part *part) {
  static const char key[] = "sample_count -i ";
  char header[1025] = {0};
  peek(file, part->start, header, sizeof header - 1);
  const char *count = strstr(header, key);
  if (count) part->promised = strtoll(count + strlen(key), NULL, 10);
  part->end = next_header(file, kind, part->start + 1);
}

/* STREAMINFO's count of samples has 36 bits. With 0, for unknown, the decoder goes on to the end. */
static void measure_flac(const file_reader *file, const container *kind, sound_part *part) {
  const uint64_t count = (UINT64_C(1) << 36) - 1;
  uint64_t field = peek_number(file, part->start + 21, 5, true);
  part->promised = (int64_t)(field & count);
  patch_number(part, part->start + 21, 5, true, field & ~count);
  part->end = next_header(file, kind, part->start + 1);
}

/* A whole stream is pages back to back, the last of which says so (RFC 3533). */
static void measure_ogg(const file_reader *file, const container *kind, sound_part *part) {
  enum { FLAGS = 5, FIRST_PAGE = 2, LAST_PAGE = 4, SEGMENTS = 26, HEADER = 27 };
  uint8_t page[HEADER + 255] = {0};
  int64_t at = part->start;
  part->end = 0;
  while (has_bytes(file, at, "OggS", 4) && (!part->end || at < part->end)) {
    peek(file, at, page, sizeof page);
    /* Multiplexed streams start with a first page each. */
    if (!part->end && !(page[FLAGS] & FIRST_PAGE)) part->end = next_header(file, kind, at);
    at += HEADER + page[SEGMENTS];
    for (int i = 0; i < page[SEGMENTS]; i++) at += page[HEADER + i];
  }
  if (!part->end) part->end = file->bytes;
  if (at > part->end || !(page[FLAGS] & LAST_PAGE)) part->fault = sound_part_cut_off;
}

#define MAGIC(text) .magic = (text), .magic_bytes = sizeof(text) - 1

static const container containers[] = {
    {MAGIC("RIFF????WAVE"), measure_chunks, false, "data", 12, 4, 4, 2, 0},
    {MAGIC("RIFX????WAVE"), measure_chunks, true, "data", 12, 4, 4, 2, 0},
    {MAGIC("RF64????WAVE"), measure_chunks, false, "data", 12, 4, 4, 2, 0},
    {MAGIC("riff\x2e\x91\xcf\x11"), measure_chunks, false, "data", 40, 16, 8, 8, 24},
    {MAGIC("FORM????AIF"), measure_chunks, true, "SSND", 12, 4, 4, 2, 0},
    {MAGIC("caff\0\1"), measure_chunks, true, "data", 8, 4, 8, 1, 0},
    {MAGIC(".snd\0\0"), measure_au, true, .alignment = 1},
    {MAGIC("dns.??\0\0"), measure_au, false, .alignment = 1},
    {MAGIC("NIST_1A\n"), measure_sphere},
    {MAGIC("fLaC?\0\0\x22"), measure_flac},
    {MAGIC("OggS\0\2"), measure_ogg},
};

static const container *container_at(const file_reader *file, int64_t at) {
  for (size_t i = 0; at < file->bytes && i < sizeof containers / sizeof *containers; i++)
    if (has_bytes(file, at, containers[i].magic, containers[i].magic_bytes)) return &containers[i];
  return NULL;
}

bool sound_part_find(const file_reader *file, int64_t start, sound_part *part) {
  if (has_bytes(file, start, "ID3", 3)) { /* a tag, whose size has 7 bits a byte */
    int64_t size = 0;
    for (int i = 6; i < 10; i++) size = size << 7 | (int64_t)peek_number(file, start + i, 1, true);
    start += 10 + size;
  }
  const container *kind = container_at(file, start);
  *part = (sound_part){.start = start, .end = file->bytes};
  if (kind) kind->measure(file, kind, part);
  return kind != NULL;
}

dt_status sound_part_read(const file_reader *file, const sound_part *part, int64_t offset, void *to,
                          int64_t bytes) {
  DT_TRY(file_read_at(file, part->start + offset, to, (size_t)bytes));
  for (int i = 0; i < part->patch_bytes; i++) {
    int64_t at = part->patch_at + i - part->start - offset;
    if (at >= 0 && at < bytes) ((uint8_t *)to)[at] = part->patch[i];
  }
  return DT_OK;
}

/* The store holds the speech, then its copies in rooms, then the noise (or each pair's own), then the
 * generated sounds. */
#include "src/data/mixtures/corpus.h"

#include "base/integer.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "src/audio/draws.h"
#include "src/audio/generate.h"
#include "src/audio/stft.h"
#include "src/data/loader/memory_budget.h"
#include "src/data/mixtures/recordings.h"
#include "src/data/mixtures/rooms.h"
#include "src/data/rows/shuffle.h"

#include <stdlib.h>

enum {
  PIECE_FRAMES = 256, /* about 4 s, so that a slab holds many conditions */
  ROOMS = 3,
  GENERATED_CLIPS = SOUND_KINDS + 1, /* the last is babble */
  GENERATED_FRAMES = 3072,           /* in each: 49 s */
  BABBLE_SCENES = 8,
  /* With fewer recordings than these, a whole one is too much to lose, and the end of each is kept out. */
  FEWEST_SPEECH = 2,
  FEWEST_NOISE = 10,
};

typedef struct {
  recordings files;
  clip *places; /* of each recording in the spectra_store */
  bool *held;   /* whether all of it is kept out of training */
  double tail;  /* the fraction at the end of the others that is */
} collection;

typedef struct {
  const corpus_options *options;
  corpus *corpus;
  stft transform;
  collection speech, noise;
  int64_t frames;
  folder responses;
  uint64_t *room_hashes; /* for each recording of speech */
} builder;

/* ---- Laying out the store ---- */

static dt_status place(builder *b, collection *c) {
  DT_TRY(DT_NEW(c->places, (size_t)c->files.count));
  for (int64_t i = 0; i < c->files.count; i++) {
    c->places[i] =
        (clip){b->frames, .frames = (int32_t)stft_frames(&b->transform, c->files.items[i].samples)};
    b->frames += c->places[i].frames;
  }
  return DT_OK;
}

static dt_status hold_out(const corpus_options *options, collection *c, int64_t fewest) {
  int64_t count = c->files.count;
  DT_TRY(DT_NEW(c->held, (size_t)count));
  if (count < fewest || options->valid_split == 0 || options->valid_split == 1) {
    c->tail = options->valid_split;
    return DT_OK;
  }
  int32_t *order;
  DT_TRY(DT_NEW(order, (size_t)count));
  shuffle_fill(order, count,
               (shuffle_key){options->split_seed, .tag = RANDOM_TAG(RANDOM_MIXTURE, DRAWS_HELD_OUT)}, 1);
  int64_t held = (int64_t)fmin(fmax(round(options->valid_split * (double)count), 1), (double)count - 1);
  for (int64_t i = 0; i < held; i++) c->held[order[i]] = true;
  free(order);
  return DT_OK;
}

static dt_status lay_out(builder *b, int threads) {
  const corpus_options *s = b->options;
  DT_TRY(recordings_survey(s->key, s->clean, s->noisy, s->rate, s->sound_flags, threads, &b->speech.files));
  DT_TRY(place(b, &b->speech));
  DT_TRY(hold_out(s, &b->speech, FEWEST_SPEECH));
  if (s->noisy) {
    b->corpus->pair_offset = b->frames;
    b->frames *= 2;
    return DT_OK;
  }
  if (s->rir) {
    DT_TRY(folder_search(s->rir, &b->responses));
    DT_TRY(DT_NEW(b->room_hashes, (size_t)b->speech.files.count));
    b->corpus->rooms = ROOMS;
    b->corpus->room_offset = b->frames;
    b->frames *= 1 + ROOMS;
  }
  DT_TRY(recordings_survey("noise", s->noise, NULL, s->rate, s->sound_flags, threads, &b->noise.files));
  DT_TRY(place(b, &b->noise));
  DT_TRY(hold_out(s, &b->noise, FEWEST_NOISE));
  clip_list *generated = &b->corpus->train.generated;
  DT_TRY(DT_NEW(generated->items, GENERATED_CLIPS));
  for (; s->augment && generated->count < GENERATED_CLIPS; b->frames += GENERATED_FRAMES)
    generated->items[generated->count++] = (clip){b->frames, .frames = GENERATED_FRAMES};
  return DT_OK;
}

static dt_status create_store(builder *b, int node_ranks) {
  corpus *c = b->corpus;
  int64_t most_bytes = b->options->cache;
  if (!most_bytes) {
    memory_budget available;
    DT_TRY(memory_budget_measure(c->device, node_ranks, &available));
    most_bytes = available.device / 4 * 3; /* the net and the slabs are still to come */
  }
  DT_TRY(DT_NEW(c->powers, (size_t)b->frames));
  return spectra_store_create(c->device, b->frames, c->bins, most_bytes, &c->spectra);
}

/* ---- Filling it, from several threads ---- */

static dt_status store(const builder *b, const waveform *wave, int64_t first) {
  enum { BATCH_FRAMES = 1024 };
  const corpus *c = b->corpus;
  int64_t frames = stft_frames(&b->transform, wave->count);
  phasor *spectra;
  DT_TRY(DT_NEW(spectra, (size_t)BATCH_FRAMES * (size_t)c->bins));
  dt_status status = DT_OK;
  for (int64_t at = 0; at < frames; at += BATCH_FRAMES) {
    int64_t count = min64(frames - at, BATCH_FRAMES);
    stft_analyse(&b->transform, wave->samples + at * b->transform.hop, count, spectra);
    for (int64_t t = 0; t < count; t++)
      c->powers[first + at + t] =
          (float)(2 * waveform_power(&spectra[t * c->bins].real, 2 * (int64_t)c->bins));
    DT_TRY_GOTO(spectra_store_write(&c->spectra, first + at, count, spectra));
  }
done:
  free(spectra);
  return status;
}

static dt_status store_in_rooms(const builder *b, const waveform *dry, int64_t index) {
  draws random = draws_start(b->options->seed, DRAWS_ROOM, 0, index);
  dt_status status = DT_OK;
  for (int room = 1; room <= b->corpus->rooms && status == DT_OK; room++) {
    waveform wet = {0};
    status = rooms_reverberate(&b->responses, &random, b->corpus->rate, dry, &wet, &b->room_hashes[index]);
    if (status == DT_OK)
      status = store(b, &wet, b->speech.places[index].first + room * b->corpus->room_offset);
    waveform_free(&wet);
  }
  return status;
}

static dt_status store_recording(const builder *b, const collection *c, int64_t index) {
  const recording *item = &c->files.items[index];
  waveform wave = {0}, noise = {0};
  dt_status status;
  DT_TRY_GOTO(recordings_load(&c->files, item, item->file, &wave));
  DT_TRY_GOTO(store(b, &wave, c->places[index].first));
  if (c == &b->speech) DT_TRY_GOTO(store_in_rooms(b, &wave, index));
  if (item->noisy) {
    DT_TRY_GOTO(recordings_load(&c->files, item, item->noisy, &noise));
    for (int64_t i = 0; i < noise.count; i++) noise.samples[i] -= wave.samples[i];
    status = store(b, &noise, c->places[index].first + b->corpus->pair_offset);
  }
done:
  waveform_free(&wave);
  waveform_free(&noise);
  return status;
}

/* Adds the training part of a random recording, at a random level, looped from a random place. */
static dt_status add_talker(const collection *speech, draws *random, float *samples, int64_t count) {
  int64_t index = draw_below(random, speech->files.count);
  while (speech->held[index]) index = draw_below(random, speech->files.count);
  const recording *item = &speech->files.items[index];
  waveform talk = {0};
  dt_status status = recordings_load(&speech->files, item, item->file, &talk);
  int64_t length = (int64_t)ceil((double)item->samples * (1 - speech->tail)),
          start = draw_below(random, length);
  float gain = (float)(draw_between(random, 0.5, 1) / sqrt(item->power));
  for (int64_t i = 0; i < count && status == DT_OK; i++)
    samples[i] += gain * talk.samples[(start + i) % length];
  waveform_free(&talk);
  return status;
}

/* Scenes of four talkers or more: with fewer, nothing tells the wanted speech from the rest. */
static dt_status add_babble(const builder *b, waveform *wave) {
  int64_t length = wave->count / BABBLE_SCENES;
  for (int scene = 0; scene < BABBLE_SCENES; scene++) {
    draws random = draws_start(b->options->seed, DRAWS_BABBLE, 0, scene);
    for (int talker = 0; talker < 4 + scene; talker++)
      DT_TRY(add_talker(&b->speech, &random, wave->samples + scene * length, length));
  }
  return DT_OK;
}

static dt_status store_generated(const builder *b, int64_t index) {
  waveform wave = {0};
  dt_status status;
  DT_TRY_GOTO(waveform_extend(&wave, (GENERATED_FRAMES + 1) * (int64_t)b->transform.hop));
  if (index < SOUND_KINDS)
    generate_sound((sound_kind)index, b->corpus->rate, b->options->seed, &wave);
  else
    DT_TRY_GOTO(add_babble(b, &wave));
  status = store(b, &wave, b->corpus->train.generated.items[index].first);
done:
  waveform_free(&wave);
  return status;
}

static dt_status store_any(void *context, int64_t index, int worker) {
  (void)worker;
  const builder *b = context;
  int64_t generated = b->corpus->train.generated.count, noises = b->noise.files.count;
  if (index < generated) return store_generated(b, index);
  if (index < generated + noises) return store_recording(b, &b->noise, index - generated);
  return store_recording(b, &b->speech, index - generated - noises);
}

/* ---- Cutting it into clips ---- */

float corpus_power(const corpus *c, clip sound) {
  double sum = 0;
  for (int64_t t = sound.first; t < sound.first + sound.frames; t++) sum += c->powers[t];
  return (float)(sum / sound.frames);
}

/* The part of a recording that is for validation, or the rest of it. Either may be empty. */
static clip part_of(const collection *c, int64_t index, bool validation) {
  clip whole = c->places[index];
  int32_t held = c->held[index] || c->tail == 1
                     ? whole.frames
                     : (int32_t)fmin(ceil(c->tail * whole.frames), whole.frames - 1);
  if (validation) return (clip){whole.first + whole.frames - held, .frames = held};
  return (clip){whole.first, .frames = whole.frames - held};
}

static dt_status cut_part(const builder *b, bool validation, corpus_part *part) {
  int longest = b->corpus->piece_frames;
  DT_TRY(DT_NEW(part->pieces, (size_t)(b->frames / longest + b->speech.files.count)));
  for (int64_t i = 0; i < b->speech.files.count; i++) {
    clip all = part_of(&b->speech, i, validation);
    float recording_power = corpus_power(b->corpus, b->speech.places[i]);
    int64_t pieces = divide_up(all.frames, longest);
    for (int64_t p = 0; p < pieces; p++) {
      int64_t first = all.first + all.frames * p / pieces;
      int32_t frames = (int32_t)(all.first + all.frames * (p + 1) / pieces - first);
      part->pieces[part->piece_count++] = (speech_piece){{first, frames}, all, recording_power};
    }
    part->frames += all.frames;
  }
  DT_TRY(DT_NEW(part->noise.items, (size_t)b->noise.files.count));
  for (int64_t i = 0; i < b->noise.files.count; i++) {
    clip noise = part_of(&b->noise, i, validation);
    if (noise.frames) part->noise.items[part->noise.count++] = noise;
  }
  return DT_OK;
}

static dt_status build(builder *b, int threads, int node_ranks) {
  corpus *c = b->corpus;
  DT_TRY(stft_create(c->rate, &b->transform));
  DT_TRY(lay_out(b, threads));
  DT_TRY(create_store(b, node_ranks));
  DT_TRY(parallel_run(threads, c->train.generated.count + b->noise.files.count + b->speech.files.count,
                      store_any, b));
  c->fingerprint = b->speech.files.hash + 3 * b->noise.files.hash; /* not the same if the two are swapped */
  for (int64_t i = 0; c->rooms && i < b->speech.files.count; i++)
    c->fingerprint = 5 * c->fingerprint + b->room_hashes[i];
  DT_TRY(cut_part(b, false, &c->train));
  return cut_part(b, true, &c->valid);
}

static void free_collection(collection *c) {
  free(c->places);
  free(c->held);
}

dt_status corpus_open(const corpus_options *options, backend_device *device, int threads, int node_ranks,
                      corpus **out) {
  DT_TRY(DT_NEW(*out, 1));
  **out = (corpus){.device = device,
                   .rate = options->rate,
                   .bins = stft_bins(options->rate),
                   .piece_frames = options->frames ? options->frames : PIECE_FRAMES};
  DT_TRY(DT_NEW((*out)->speech, 1));
  builder b = {.options = options, .corpus = *out};
  dt_status status = build(&b, threads, node_ranks);
  *(*out)->speech = b.speech.files;
  recordings_free(&b.noise.files);
  free_collection(&b.speech);
  free_collection(&b.noise);
  stft_free(&b.transform);
  folder_free(&b.responses);
  free(b.room_hashes);
  return status;
}

static void free_part(corpus_part *part) {
  free(part->pieces);
  free(part->noise.items);
  free(part->generated.items);
}

void corpus_close(corpus *c) {
  if (!c) return;
  spectra_store_close(&c->spectra);
  if (c->speech) recordings_free(c->speech);
  free(c->speech);
  free(c->powers);
  free_part(&c->train);
  free_part(&c->valid);
  free(c);
}

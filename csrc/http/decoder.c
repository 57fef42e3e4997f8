#include "http/decoder.h"

#include <stdlib.h>

#define ZLIB_CONST
#include <libdeflate.h>
#include <zlib.h>

#ifdef FO_BROTLI
#include <brotli/decode.h>
#endif
#ifdef FO_ZSTD
#include <zstd.h>
#endif

enum {
  MOST_LAYERS = 4,
  PIECE = 16 << 10,
  /* How far a layer's input may run ahead of twice its output, when another layer makes that input.
   * Otherwise a few bytes could unpack into endless padding. */
  PADDING_LIMIT = 1 << 20
};

const char fo_decoder_header[] = "Accept-Encoding: gzip, deflate"
#ifdef FO_BROTLI
                                 ", br"
#endif
#ifdef FO_ZSTD
                                 ", zstd"
#endif
    ;

typedef struct window {
  const uint8_t *in;
  uint8_t *out;
  size_t in_left, out_left;
} window;

typedef struct coding {
  const char *name;
  /* Moves the window on, and keeps `whole`. NULL if this build lacks the library. */
  bool (*step)(fo_decoder *decoder, window *view);
  void (*close)(void *state);
} coding;

/* One layer. The first to be undone has no `source`. */
struct fo_decoder {
  const coding *coding;
  fo_decoder *source;
  void *state; /* made at the first byte */
  fo_bytes input;
  uint64_t taken, given;
  bool whole;
  bool padded; /* the rest of the input is no data */
};

static void close_zlib(void *state) {
  inflateEnd(state);
  free(state);
}

/* "deflate" comes both with zlib's header and without it, and the first byte tells which. */
static z_stream *open_zlib(uint8_t first) {
  bool wrapped = first == 0x1f || (first & 0x8f) == Z_DEFLATED;
  z_stream *stream = calloc(1, sizeof *stream);
  if (stream && inflateInit2(stream, wrapped ? MAX_WBITS + 32 : -MAX_WBITS) == Z_OK)
    return stream;
  free(stream);
  return NULL;
}

static bool step_zlib(fo_decoder *decoder, window *view) {
  if (!decoder->state) {
    decoder->state = open_zlib(*view->in);
  } else if (decoder->whole) {
    /* After one gzip member comes another, or padding. */
    decoder->padded |= *view->in != 0x1f;
    if (decoder->padded) {
      view->in_left = 0;
      return true;
    }
    inflateReset(decoder->state);
  }
  z_stream *stream = decoder->state;
  if (!stream)
    return false;
  stream->next_in = view->in;
  stream->avail_in = (uInt)view->in_left;
  stream->next_out = view->out;
  stream->avail_out = (uInt)view->out_left;
  int status = inflate(stream, Z_NO_FLUSH);
  view->in_left = stream->avail_in;
  view->out_left = stream->avail_out;
  decoder->whole = status == Z_STREAM_END;
  return status == Z_OK || status == Z_STREAM_END || status == Z_BUF_ERROR;
}

#ifdef FO_BROTLI
static void close_brotli(void *state) {
  BrotliDecoderDestroyInstance(state);
}

static bool step_brotli(fo_decoder *decoder, window *view) {
  if (!decoder->state)
    decoder->state = BrotliDecoderCreateInstance(NULL, NULL, NULL);
  else if (decoder->whole)
    return false;
  if (!decoder->state)
    return false;
  BrotliDecoderResult result = BrotliDecoderDecompressStream(
      decoder->state, &view->in_left, &view->in, &view->out_left, &view->out, NULL);
  decoder->whole = result == BROTLI_DECODER_RESULT_SUCCESS;
  return result != BROTLI_DECODER_RESULT_ERROR;
}
#else
#define step_brotli NULL
#define close_brotli NULL
#endif

#ifdef FO_ZSTD
static void close_zstd(void *state) {
  ZSTD_freeDStream(state);
}

static bool step_zstd(fo_decoder *decoder, window *view) {
  if (!decoder->state)
    decoder->state = ZSTD_createDStream();
  if (!decoder->state)
    return false;
  ZSTD_inBuffer in = {view->in, view->in_left, 0};
  ZSTD_outBuffer out = {view->out, view->out_left, 0};
  size_t result = ZSTD_decompressStream(decoder->state, &out, &in);
  view->in_left -= in.pos;
  view->out_left -= out.pos;
  decoder->whole = result == 0;
  return !ZSTD_isError(result);
}
#else
#define step_zstd NULL
#define close_zstd NULL
#endif

static const coding codings[] = {{"gzip", step_zlib, close_zlib},
                                 {"x-gzip", step_zlib, close_zlib},
                                 {"deflate", step_zlib, close_zlib},
                                 {"br", step_brotli, close_brotli},
                                 {"zstd", step_zstd, close_zstd}};

static const coding *find_coding(const char *name, size_t size) {
  for (size_t i = 0; i < sizeof codings / sizeof codings[0]; i++) {
    if (fo_is_word(name, size, codings[i].name))
      return &codings[i];
  }
  return NULL;
}

/* Codings are listed in the order they were applied, so each becomes the source of the one before.
 * Other words, such as "identity" or a misplaced "utf-8", are passed over. */
static const char *add_layers(const fo_field *field, fo_decoder **place) {
  const char *end = field->value.at + field->value.size;
  for (const char *word = field->value.at, *next = word; word < end; word = ++next) {
    while (next < end && *next != ',' && !fo_is_blank(*next))
      next++;
    const coding *found = find_coding(word, (size_t)(next - word));
    if (!found)
      continue;
    if (!found->step)
      return "this build of fanout cannot decode the body's Content-Encoding";
    int layers = 0;
    fo_decoder **last = place;
    for (; *last; last = &(*last)->source)
      layers++;
    if (layers == MOST_LAYERS)
      return "the body has more than the limit of 4 encodings";
    *last = calloc(1, sizeof **last);
    if (!*last)
      return fo_http_no_memory;
    (*last)->coding = found;
    (*last)->whole = true;
  }
  return NULL;
}

const char *fo_decoder_new(const fo_head *head, fo_decoder **made) {
  const char *problem = NULL;
  fo_field field;
  *made = NULL;
  for (size_t cursor = 0; !problem && fo_head_next(head, &cursor, &field);) {
    if (fo_field_is(&field, "content-encoding"))
      problem = add_layers(&field, made);
  }
  if (problem) {
    fo_decoder_free(*made);
    *made = NULL;
  }
  return problem;
}

void fo_decoder_free(fo_decoder *decoder) {
  while (decoder) {
    fo_decoder *source = decoder->source;
    if (decoder->state)
      decoder->coding->close(decoder->state);
    fo_bytes_free(&decoder->input);
    free(decoder);
    decoder = source;
  }
}

bool fo_decoder_write(fo_decoder *decoder, const char *bytes, size_t size) {
  while (decoder->source)
    decoder = decoder->source;
  return fo_bytes_append(&decoder->input, bytes, size);
}

static bool step(fo_decoder *decoder, char *out, size_t *size) {
  size_t held = fo_bytes_size(&decoder->input);
  window view = {(const uint8_t *)fo_bytes_first(&decoder->input), (uint8_t *)out, held, *size};
  bool sound = (!held && decoder->whole) || decoder->coding->step(decoder, &view);
  fo_bytes_consume(&decoder->input, held - view.in_left);
  *size -= view.out_left;
  decoder->taken += held - view.in_left;
  decoder->given += *size;
  return sound && (!decoder->source || decoder->taken <= 2 * decoder->given + PADDING_LIMIT);
}

/* NOLINTNEXTLINE(misc-no-recursion): once for each layer */
bool fo_decoder_read(fo_decoder *decoder, char *out, size_t *size) {
  for (size_t room = *size;; *size = room) {
    uint64_t taken = decoder->taken;
    if (!step(decoder, out, size))
      return false;
    if (*size)
      return true;
    if (decoder->taken > taken)
      continue;
    if (!decoder->source)
      return true;
    size_t got = PIECE;
    char *space = fo_bytes_reserve(&decoder->input, got);
    if (!space || !fo_decoder_read(decoder->source, space, &got))
      return false;
    if (!got)
      return true;
    decoder->input.end += got;
  }
}

size_t fo_decoder_guess(const fo_decoder *decoder) {
  const uint8_t *in = (const uint8_t *)fo_bytes_first(&decoder->input);
  size_t size = fo_bytes_size(&decoder->input);
  if (decoder->source || decoder->state || decoder->coding->step != step_zlib || size < 4 ||
      *in != 0x1f)
    return 0;
  in += size - 4;
  return in[0] | (size_t)in[1] << 8 | (size_t)in[2] << 16 | (size_t)in[3] << 24;
}

bool fo_decoder_read_all(fo_decoder *decoder, char *out, size_t size) {
  struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
  size_t held = fo_bytes_size(&decoder->input);
  size_t taken = 0;
  bool done = inflater &&
              libdeflate_gzip_decompress_ex(inflater, fo_bytes_first(&decoder->input), held, out,
                                            size, &taken, NULL) == LIBDEFLATE_SUCCESS &&
              taken == held;
  libdeflate_free_decompressor(inflater);
  if (done)
    fo_bytes_clear(&decoder->input);
  return done;
}

bool fo_decoder_whole(const fo_decoder *decoder) {
  while (decoder && decoder->whole)
    decoder = decoder->source;
  return !decoder;
}

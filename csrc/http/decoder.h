/* Undoes a Content-Encoding. libcurl's own decoders take data that ends early for a whole body, and
 * unpack all that has been read even while the transfer is paused. These say whether the data was
 * complete, and make only as much output as they are asked for. */
#ifndef FO_HTTP_DECODER_H
#define FO_HTTP_DECODER_H

#include <stdbool.h>
#include <stddef.h>

#include "http/head.h"

typedef struct fo_decoder fo_decoder;

/* The Accept-Encoding line that asks for what can be decoded. */
extern const char fo_decoder_header[];

/* Returns NULL, or the reason for failing. `*made` is NULL if there is nothing to decode. */
const char *fo_decoder_new(const fo_head *head, fo_decoder **made);
void fo_decoder_free(fo_decoder *decoder);

/* Copies the bytes, and returns false when out of memory. */
bool fo_decoder_write(fo_decoder *decoder, const char *bytes, size_t size);

/* Fills up to `*size` bytes, and sets it to how many: 0 if more input is needed. Returns false if
 * the data is corrupt. */
bool fo_decoder_read(fo_decoder *decoder, char *out, size_t *size);

/* A short cut for gzip that has arrived whole before any read, which is some three times as fast.
 * The first gives the decoded size that the data claims, or 0 if the short cut does not apply. If
 * the second cannot fill exactly that, it returns false, and fo_decoder_read takes over. */
size_t fo_decoder_guess(const fo_decoder *decoder);
bool fo_decoder_read_all(fo_decoder *decoder, char *out, size_t size);

/* Whether the input may end here. */
bool fo_decoder_whole(const fo_decoder *decoder);

#endif

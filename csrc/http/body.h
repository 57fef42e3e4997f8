/* The body of a call's response on its way from the transport: decoded, counted, hashed, and put in
 * memory or in the draft. These may run inside libcurl, so they only note a failure in the call and
 * return FO_STOP, as they also do, with `cut` set, for an unwanted body that is too long. */
#ifndef FO_HTTP_BODY_H
#define FO_HTTP_BODY_H

#include "http/call.h"

/* Call when the head is complete. */
fo_intake fo_body_begin(fo_call *call, fo_fate fate);

fo_intake fo_body_take(fo_call *call, const char *bytes, size_t size);

/* Whether the reader, or the disk, has to catch up. */
bool fo_body_full(const fo_call *call);

/* Decodes what has been taken, until there is none left or the body is full. */
fo_intake fo_body_unpack(fo_call *call);

/* The last checks, once all has been taken and unpacked. */
fo_intake fo_body_end(fo_call *call);

#endif

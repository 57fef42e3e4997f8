/* Retry-After, as servers write it. */
#ifndef FO_HTTP_RETRY_AFTER_H
#define FO_HTTP_RETRY_AFTER_H

#include "http/head.h"

enum { FO_LONGEST_RETRY_AFTER = 365 * 24 * 3600 };

/* The seconds that it asks for, given the Unix time, or -1 if it is absent or unusable. */
double fo_retry_after(const fo_head *head, int64_t now);

#endif

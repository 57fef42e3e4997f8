#include "http/curl/refusal.h"

#include <stdlib.h>

#include "http/curl/transfer.h"
#include "http/text.h"

/* libcurl 7.88 reports a GOAWAY to whichever transfer read it, and not to those that it refuses. */
static void refuse_after(const fo_curl_transfer *reader, long last_stream) {
  FO_EACH(link, &reader->lane->running) {
    fo_curl_transfer *transfer = FO_CONTAINER(link, fo_curl_transfer, link);
    if (transfer->local_port == reader->local_port && transfer->local_port > 0 &&
        transfer->stream > last_stream)
      transfer->owner->sent = false;
  }
}

/* Messages are known by how they start, since others quote the server. */
int fo_refusal_read_log(CURL *handle, curl_infotype type, char *text, size_t size, void *data) {
  (void)handle;
  fo_curl_transfer *transfer = ((fo_easy *)data)->transfer;
  char line[128];
  if (!transfer || type != CURLINFO_TEXT || size >= sizeof line)
    return 0;
  memcpy(line, text, size);
  line[size] = '\0';
  if (fo_starts_with(line, size, "using stream id: "))
    transfer->stream = strtol(strchr(line, ':') + 1, NULL, 10);
  else if (fo_starts_with(line, size, "recveived goaway, error="))
    refuse_after(transfer, strtol(strrchr(line, '=') + 1, NULL, 10));
  else if (fo_starts_with(line, size, "refused_stream, retrying") ||
           (fo_starts_with(line, size, "http/2 stream ") && strstr(line, " refused by server")))
    transfer->owner->sent = false;
  return 0;
}

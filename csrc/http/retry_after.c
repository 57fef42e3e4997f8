#include "http/retry_after.h"

#include <curl/curl.h>
#include <math.h>
#include <time.h>

/* A decimal number, or -1. Of a header that a proxy has repeated, as in "5, 5", the first counts.
 */
static double read_seconds(fo_slice text) {
  const char *comma = memchr(text.at, ',', text.size);
  text = fo_slice_trim((fo_slice){text.at, comma ? (size_t)(comma - text.at) : text.size});
  double number = 0;
  double divisor = 0; /* from the point on */
  bool found = false;
  for (size_t i = 0; i < text.size; i++) {
    if (text.at[i] == '.' && divisor == 0) {
      divisor = 1;
    } else if (!fo_is_digit(text.at[i])) {
      return -1;
    } else if (divisor < 1e9) {
      number = 10 * number + (text.at[i] - '0');
      divisor *= 10;
      found = true;
    }
  }
  return found ? number / fmax(divisor, 1) : -1;
}

/* ISO 8601, which is not HTTP's, but is what some servers send. */
static int64_t read_iso_date(const char *text) {
  struct tm date = {0};
  const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &date);
  rest = rest ? strptime(rest + strspn(rest, ".0123456789"), "%z", &date) : NULL;
  long offset = date.tm_gmtoff;
  return rest && !*rest ? timegm(&date) - offset : -1;
}

/* The Unix time, or -1. A date has a time in it; libcurl's parser alone would take a bare number.
 */
static int64_t read_date(fo_slice value) {
  char text[64];
  if (value.size >= sizeof text || !memchr(value.at, ':', value.size) ||
      !fo_is_alphanumeric(*value.at))
    return -1;
  memcpy(text, value.at, value.size);
  text[value.size] = '\0';
  int64_t date = read_iso_date(text);
  return date >= 0 ? date : curl_getdate(text, NULL);
}

double fo_retry_after(const fo_head *head, int64_t now) {
  fo_slice value;
  if (!fo_head_find(head, "retry-after", &value))
    return -1;
  /* A date is by the server's clock, which may differ from ours. */
  fo_slice sent;
  int64_t sent_at = fo_head_find(head, "date", &sent) ? read_date(sent) : -1;
  double start = (double)(sent_at >= 0 ? sent_at : now);

  double seconds = read_seconds(value);
  bool is_unix_time = fabs(seconds - start) < FO_LONGEST_RETRY_AFTER && seconds > 1e9;
  if (seconds < 0 || is_unix_time) {
    double date = is_unix_time ? seconds : (double)read_date(value);
    if (date < 0)
      return -1;
    seconds = fmax(date - start, 0);
  }
  return fmin(seconds, FO_LONGEST_RETRY_AFTER);
}

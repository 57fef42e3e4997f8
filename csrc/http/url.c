#include "http/url.h"

#include <curl/curl.h>
#include <stdio.h>
#include <string.h>

#include "http/text.h"

const char fo_http_no_memory[] = "not enough memory";

static bool has_control(const char *text, size_t size) {
  bool found = false;
  for (size_t i = 0; i < size; i++)
    found |= fo_is_control(text[i]);
  return found;
}

static bool unsafe_in_path(char c) {
  return c == ' ' || c == '"' || c == '<' || c == '>' || !fo_is_ascii(c);
}

static bool unsafe_in_credentials(char c) {
  return !fo_is_alphanumeric(c) && c != ':' && c != '%';
}

static bool append_encoded(fo_bytes *out, const char *text, size_t size, bool (*unsafe)(char)) {
  static const char digits[] = "0123456789ABCDEF";
  char *first = fo_bytes_reserve(out, 3 * size + 1);
  if (!first)
    return false;
  char *next = first;
  for (size_t i = 0; i < size; i++) {
    if (unsafe(text[i])) {
      *next++ = '%';
      *next++ = digits[(unsigned char)text[i] >> 4];
      *next++ = digits[text[i] & 15];
    } else {
      *next++ = text[i];
    }
  }
  out->end += (size_t)(next - first);
  return true;
}

static bool allowed_in_host(char c) {
  return fo_is_alphanumeric(c) || c == '.' || c == '-' || c == '_' || c == '~' || c == '%' ||
         !fo_is_ascii(c);
}

/* Returns the end of the host that starts at `host`, or NULL. libcurl judges an IPv6 literal. */
static const char *skip_host(const char *host, const char *end) {
  bool literal = host < end && *host == '[';
  const char *next = host + literal;
  while (next < end && (allowed_in_host(*next) || (literal && *next == ':')))
    next++;
  if (literal)
    return next < end && *next == ']' ? next + 1 : NULL;
  return next > host ? next : NULL;
}

static bool parse_port(fo_url *url, const char *next, const char *end) {
  url->port = url->secure ? 443 : 80;
  if (next == end || ++next == end)
    return true;
  url->port = 0;
  for (; next < end && fo_is_digit(*next) && url->port <= 65535; next++)
    url->port = url->port * 10 + (*next - '0');
  return next == end && url->port > 0 && url->port <= 65535;
}

const char *fo_url_parse(fo_url *url, const char *text, size_t size) {
  if (size > FO_URL_LIMIT)
    return "it is longer than the limit of 65536 bytes";
  if (size == 0)
    return "it is empty";
  if (size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0)
    return "it starts with a byte-order mark";
  if (has_control(text, size))
    return "it contains a control character";
  url->secure = fo_starts_with(text, size, "https://");
  if (!url->secure && !fo_starts_with(text, size, "http://"))
    return "it must start with http:// or https://";

  const char *end = memchr(text, '#', size);
  if (!end)
    end = text + size;
  size_t scheme_length = (url->secure ? sizeof "https://" : sizeof "http://") - 1;
  const char *authority = text + scheme_length;
  const char *host = authority;
  const char *path = authority;
  for (; path < end && *path != '/' && *path != '?'; path++) {
    if (*path == '\\')
      return "its host is malformed";
    if (*path == '@')
      host = path + 1;
  }
  const char *port = skip_host(host, path);
  if (!port || (port < path && *port != ':'))
    return "its host is missing or malformed";
  if (!parse_port(url, port, path))
    return "its port is not a number from 1 to 65535";
  url->host_length = (size_t)(port - host);

  fo_bytes_clear(&url->text);
  fo_bytes_clear(&url->credentials);
  bool stored = fo_bytes_append(&url->text, url->secure ? "https://" : "http://", scheme_length) &&
                fo_bytes_append(&url->text, host, (size_t)(path - host)) &&
                append_encoded(&url->text, path, (size_t)(end - path), unsafe_in_path) &&
                fo_bytes_append(&url->text, "", 1);
  if (stored && host > authority + 1)
    stored = append_encoded(&url->credentials, authority, (size_t)(host - 1 - authority),
                            unsafe_in_credentials) &&
             fo_bytes_append(&url->credentials, "@", 1);
  return stored ? NULL : fo_http_no_memory;
}

static bool has_scheme(const char *text, size_t size) {
  size_t i = 0;
  while (i < size && (fo_is_alphanumeric(text[i]) || text[i] == '+' || text[i] == '-'))
    i++;
  return i > 0 && i < size && text[i] == ':' && !fo_is_digit(text[0]);
}

static const char *join(fo_url *url, const char *base, const char *reference) {
  CURLU *parts = curl_url();
  if (!parts)
    return fo_http_no_memory;
  char *joined = NULL;
  const char *problem = "it is malformed";
  if (!curl_url_set(parts, CURLUPART_URL, base, 0) &&
      (!*reference || !curl_url_set(parts, CURLUPART_URL, reference, 0)) &&
      !curl_url_get(parts, CURLUPART_URL, &joined, 0))
    problem = fo_url_parse(url, joined, strlen(joined));
  curl_free(joined);
  curl_url_cleanup(parts);
  return problem;
}

const char *fo_url_resolve(fo_url *url, const fo_url *base, const char *reference, size_t size) {
  if (has_scheme(reference, size) || has_control(reference, size))
    return fo_url_parse(url, reference, size);
  const char *fragment = memchr(reference, '#', size);
  if (fragment)
    size = (size_t)(fragment - reference);

  fo_bytes encoded = {0};
  const char *problem = fo_http_no_memory;
  if (append_encoded(&encoded, reference, size, unsafe_in_path) && fo_bytes_append(&encoded, "", 1))
    problem = join(url, fo_url_text(base), fo_bytes_first(&encoded));
  fo_bytes_free(&encoded);
  return problem;
}

bool fo_url_same_origin(const fo_url *one, const fo_url *other) {
  if (one->secure != other->secure || one->port != other->port ||
      one->host_length != other->host_length)
    return false;
  for (size_t i = 0; i < one->host_length; i++) {
    if (fo_lower(fo_url_host(one)[i]) != fo_lower(fo_url_host(other)[i]))
      return false;
  }
  return true;
}

bool fo_url_write_private(const fo_url *url, fo_bytes *out) {
  size_t scheme_length = (size_t)(fo_url_host(url) - fo_url_text(url));
  return fo_bytes_append(out, fo_url_text(url), scheme_length) &&
         fo_bytes_append(out, fo_bytes_first(&url->credentials),
                         fo_bytes_size(&url->credentials)) &&
         fo_bytes_append(out, fo_url_host(url), fo_bytes_size(&url->text) - scheme_length);
}

void fo_url_redact(const char *text, size_t size, char *out, size_t room) {
  /* In a malformed URL a password may hold any character, so all before the last "@" goes. */
  const char *at = memrchr(text, '@', size);
  const char *hidden = text;
  while (hidden < text + size && fo_is_alphanumeric(*hidden))
    hidden++;
  hidden = fo_starts_with(hidden, (size_t)(text + size - hidden), "://") ? hidden + 3 : text;
  size_t used = 0;
  for (const char *next = text; next < text + size && used + sizeof "\\x00" < room; next++) {
    if (at && next == hidden)
      next = at;
    else if (fo_is_control(*next))
      used += (size_t)snprintf(out + used, room - used, "\\x%02X", (unsigned)*next);
    else
      out[used++] = *next;
  }
  out[used] = '\0';
}

void fo_url_free(fo_url *url) {
  fo_bytes_free(&url->text);
  fo_bytes_free(&url->credentials);
}

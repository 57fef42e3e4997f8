#include "http/url.h"

#include <idn2.h>
#include <stdio.h>

enum { LONGEST_HOST = 1024 };

/* A part that is absent is empty. The query and the fragment start with their marks. */
typedef struct url_parts {
  fo_slice scheme, authority, path, query, fragment;
  int slashes; /* before the authority */
} url_parts;

static const char malformed_host[] = "its host is missing or malformed";

/* Takes the text up to the first of `stops` off the front of `rest`. */
static fo_slice take_until(fo_slice *rest, const char *stops) {
  size_t size = rest->size;
  for (; *stops; stops++) {
    const char *stop = memchr(rest->at, *stops, size);
    size = stop ? (size_t)(stop - rest->at) : size;
  }
  fo_slice taken = {rest->at, size};
  fo_slice_skip(rest, size);
  return taken;
}

/* What surrounds a URL that was pasted, or read from a file. */
static fo_slice strip(fo_slice text) {
  for (text = fo_slice_trim(text); fo_starts_with(text.at, text.size, "\xEF\xBB\xBF");
       text = fo_slice_trim(text))
    fo_slice_skip(&text, 3);
  return text;
}

static void split_path(url_parts *parts, fo_slice rest) {
  parts->path = take_until(&rest, "?#");
  parts->query = take_until(&rest, "#");
  parts->fragment = rest;
}

static size_t scheme_size(fo_slice text) {
  size_t size = 0;
  while (size < text.size && (fo_is_alphanumeric(text.at[size]) || text.at[size] == '+' ||
                              text.at[size] == '-' || text.at[size] == '.'))
    size++;
  bool found = size < text.size && text.at[size] == ':' && fo_is_letter(*text.at);
  return found ? size : 0;
}

/* An authority follows two slashes or more. One is enough after a scheme other than `own`, which is
 * that of the base, if there is one. */
static url_parts split(fo_slice text, const char *own) {
  fo_slice rest = strip(text);
  url_parts parts = {.scheme = {rest.at, scheme_size(rest)}, .authority = {rest.at, 0}};
  if (parts.scheme.size)
    fo_slice_skip(&rest, parts.scheme.size + 1);
  if (fo_is_word(parts.scheme.at, parts.scheme.size, own))
    parts.scheme.size = 0;
  size_t slashes = 0;
  while (slashes < rest.size && rest.at[slashes] == '/')
    slashes++;
  if (slashes >= (parts.scheme.size ? 1 : 2)) {
    parts.slashes = (int)slashes;
    fo_slice_skip(&rest, slashes);
    parts.authority = take_until(&rest, "/?#");
  }
  split_path(&parts, rest);
  return parts;
}

bool fo_url_is_whole(fo_slice text) {
  url_parts parts = split(text, "");
  return parts.scheme.size && parts.slashes >= 2;
}

fo_slice fo_url_fragment(fo_slice text) {
  return split(text, "").fragment;
}

static bool unsafe_in_path(char c) {
  return c == ' ' || c == '"' || c == '<' || c == '>' || !fo_is_ascii(c);
}

static bool unsafe_in_credentials(char c) {
  return !fo_is_alphanumeric(c) && c != ':' && c != '%';
}

static bool append_encoded(fo_bytes *out, fo_slice text, bool (*unsafe)(char)) {
  static const char digits[] = "0123456789ABCDEF";
  char *first = fo_bytes_reserve(out, 3 * text.size + 1);
  if (!first)
    return false;
  char *next = first;
  for (size_t i = 0; i < text.size; i++) {
    if (unsafe(text.at[i])) {
      *next++ = '%';
      *next++ = digits[(unsigned char)text.at[i] >> 4];
      *next++ = digits[text.at[i] & 15];
    } else {
      *next++ = text.at[i];
    }
  }
  out->end += (size_t)(next - first);
  return true;
}

/* Takes one character off the front, undoing its escape. */
static char take_decoded(fo_slice *text) {
  const char *at = text->at;
  bool escaped = *at == '%' && text->size > 2 && fo_hex(at[1]) >= 0 && fo_hex(at[2]) >= 0;
  fo_slice_skip(text, escaped ? 3 : 1);
  return (char)(escaped ? 16 * fo_hex(at[1]) + fo_hex(at[2]) : *at);
}

/* 1 for the segment ".", 2 for "..", and otherwise 0. */
static int count_dots(fo_slice segment) {
  int dots = 0;
  while (segment.size) {
    if (take_decoded(&segment) != '.' || ++dots > 2)
      return 0;
  }
  return dots;
}

/* The path is empty or starts with a slash. Its dot segments are resolved. */
static bool append_path(fo_bytes *out, fo_slice path) {
  size_t root = out->end;
  while (path.size) {
    fo_slice_skip(&path, 1);
    fo_slice segment = take_until(&path, "/");
    int dots = count_dots(segment);
    while (dots == 2 && out->end > root && out->memory[--out->end] != '/')
      continue;
    fo_slice kept = {segment.at - 1, dots ? !path.size : segment.size + 1};
    if (!append_encoded(out, kept, unsafe_in_path))
      return false;
  }
  return true;
}

/* Some servers take a backslash, or an escaped slash, for a slash, and some merge slashes. */
static bool climbs_out(fo_slice path) {
  for (int depth = 0; path.size;) {
    fo_slice segment = {path.at, 0};
    for (char c; path.size && (c = take_decoded(&path)) != '/' && c != '\\';)
      segment.size = (size_t)(path.at - segment.at);
    int dots = count_dots(take_until(&(fo_slice){segment.at, segment.size}, ";"));
    depth += dots == 2 ? -1 : !dots && segment.size;
    if (depth < 0)
      return true;
  }
  return false;
}

static bool allowed_in_name(char c) {
  return fo_is_alphanumeric(c) || c == '.' || c == '-' || c == '_' || c == '~';
}

static const char *append_ascii_name(fo_bytes *out, const char *name) {
  bool allowed = *name;
  for (const char *next = name; *next; next++)
    allowed &= allowed_in_name(*next);
  if (!allowed)
    return malformed_host;
  return fo_bytes_append(out, name, strlen(name)) ? NULL : fo_http_no_memory;
}

/* libcurl would convert an international name by the locale, which Lua leaves at "C". */
static const char *append_name(fo_bytes *out, fo_slice host) {
  char name[LONGEST_HOST];
  size_t size = 0;
  bool ascii = true;
  for (; host.size; size++) {
    name[size] = fo_lower(take_decoded(&host));
    ascii &= fo_is_ascii(name[size]);
    if (!name[size] || size + 1 == sizeof name)
      return malformed_host;
  }
  name[size] = '\0';
  if (ascii)
    return append_ascii_name(out, name);
  char *converted = NULL;
  if (idn2_to_ascii_8z(name, &converted, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL) != IDN2_OK &&
      idn2_to_ascii_8z(name, &converted, IDN2_TRANSITIONAL) != IDN2_OK)
    return malformed_host;
  const char *problem = append_ascii_name(out, converted);
  idn2_free(converted);
  return problem;
}

/* Takes an IPv6 literal off the front, if there is one. libcurl judges what is inside. */
static fo_slice take_literal(fo_slice *rest) {
  size_t size = 1;
  while (size < rest->size &&
         (allowed_in_name(rest->at[size]) || rest->at[size] == ':' || rest->at[size] == '%'))
    size++;
  bool found = size < rest->size && *rest->at == '[' && rest->at[size] == ']';
  fo_slice literal = {rest->at, found ? size + 1 : 0};
  fo_slice_skip(rest, literal.size);
  return literal;
}

/* From what follows a host. It is `usual` if none is given, and 0 if it is unusable. */
static int read_port(fo_slice text, int usual) {
  if (text.size && *text.at != ':')
    return 0;
  int port = text.size > 1 ? 0 : usual;
  for (size_t i = 1; i < text.size; i++) {
    port = port * 10 + (text.at[i] - '0');
    if (!fo_is_digit(text.at[i]) || port > 65535)
      return 0;
  }
  return port;
}

bool fo_url_is_address(fo_slice text) {
  if (take_literal(&text).size)
    return read_port(text, 0);
  size_t size = text.size;
  while (text.size && allowed_in_name(*text.at))
    fo_slice_skip(&text, 1);
  return text.size < size && read_port(text, 0);
}

static const char *parse_authority(fo_url *url, fo_slice rest) {
  if (memchr(rest.at, '\\', rest.size))
    return malformed_host;
  const char *at = memrchr(rest.at, '@', rest.size);
  if (at) {
    fo_slice credentials = {rest.at, (size_t)(at - rest.at)};
    fo_slice_skip(&rest, credentials.size + 1);
    if (credentials.size &&
        !(append_encoded(&url->credentials, credentials, unsafe_in_credentials) &&
          fo_bytes_append(&url->credentials, "@", 1)))
      return fo_http_no_memory;
  }
  size_t start = url->text.end;
  fo_slice literal = take_literal(&rest);
  if (!fo_slice_append(&url->text, literal))
    return fo_http_no_memory;
  const char *problem = literal.size ? NULL : append_name(&url->text, take_until(&rest, ":"));
  if (problem)
    return problem;
  url->host_length = url->text.end - start;
  url->port = read_port(rest, url->secure ? 443 : 80);
  if (!url->port)
    return "its port is not a number from 1 to 65535";
  return fo_slice_append(&url->text, rest) ? NULL : fo_http_no_memory;
}

/* Only a reference may miscount its slashes: a program that makes "http:///path" has lost its host.
 */
static const char *parse(fo_url *url, fo_slice text, bool is_reference) {
  if (text.size > FO_URL_LIMIT)
    return "it is longer than the limit of 65536 bytes";
  text = strip(text);
  if (!text.size)
    return "it is empty";
  if (fo_has_control(text))
    return "it contains a control character";
  url_parts parts = split(text, "");
  url->secure = fo_is_word(parts.scheme.at, parts.scheme.size, "https");
  if (!parts.slashes || !(url->secure || fo_is_word(parts.scheme.at, parts.scheme.size, "http")))
    return "it must start with http:// or https://";

  if (parts.slashes != 2 && !is_reference)
    return malformed_host;

  fo_bytes_clear(&url->text);
  fo_bytes_clear(&url->credentials);
  if (!fo_slice_append(&url->text, fo_slice_of(url->secure ? "https://" : "http://")))
    return fo_http_no_memory;
  const char *problem = parse_authority(url, parts.authority);
  if (problem)
    return problem;
  bool stored = append_path(&url->text, parts.path) &&
                append_encoded(&url->text, parts.query, unsafe_in_path) &&
                fo_bytes_append(&url->text, "", 1);
  return stored ? NULL : fo_http_no_memory;
}

const char *fo_url_parse(fo_url *url, fo_slice text) {
  return parse(url, text, false);
}

/* How much of the base stands before a reference that has no scheme, by RFC 3986's rules. */
static size_t kept_of_base(const fo_url *base, const url_parts *reference) {
  const char *text = fo_url_text(base);
  url_parts own = split((fo_slice){text, fo_url_length(base)}, "");
  size_t origin = (size_t)(own.path.at - text);
  if (reference->slashes)
    return (size_t)(own.authority.at - text);
  if (!reference->path.size)
    return origin + own.path.size + (reference->query.size ? 0 : own.query.size);
  const char *slash = memrchr(own.path.at, '/', own.path.size);
  return slash && *reference->path.at != '/' ? (size_t)(slash - text) : origin;
}

const char *fo_url_resolve(fo_url *url, const fo_url *base, fo_slice reference) {
  url_parts parts = split(reference, base->secure ? "https" : "http");
  const char *problem = fo_http_no_memory;
  fo_bytes whole = {0};
  if (parts.scheme.size)
    problem = parse(url, reference, true);
  else if (fo_bytes_append(&whole, fo_url_text(base), kept_of_base(base, &parts)) &&
           fo_slice_append(&whole, parts.authority) &&
           fo_bytes_append(&whole, "/", parts.path.size && *parts.path.at != '/') &&
           fo_slice_append(&whole, parts.path) && fo_slice_append(&whole, parts.query))
    problem = fo_url_parse(url, fo_slice_in(&whole));
  fo_bytes_free(&whole);
  if (problem || fo_bytes_size(&url->credentials) || fo_url_kinship(base, url) == FO_OTHER_ORIGIN)
    return problem;
  return fo_slice_append(&url->credentials, fo_slice_in(&base->credentials)) ? NULL
                                                                             : fo_http_no_memory;
}

/* `*mark` is what must come before the next query. */
static bool append_query(fo_bytes *out, fo_slice query, const char **mark) {
  fo_slice_skip(&query, query.size && *query.at == '?');
  if (!query.size)
    return true;
  bool stored = fo_slice_append(out, fo_slice_of(*mark)) && fo_slice_append(out, query);
  *mark = query.at[query.size - 1] == '&' ? "" : "&";
  return stored;
}

const char *fo_url_join(fo_bytes *out, fo_slice base, fo_slice path, fo_slice query) {
  base = strip(base);
  url_parts own = split(base, "");
  url_parts added;
  split_path(&added, strip(path));
  if (climbs_out(added.path))
    return "it leads out of the base URL's path";
  fo_slice start = {base.at, (size_t)(own.query.at - base.at)};
  bool adds = added.path.size;
  start.size -= adds && own.path.size && start.at[start.size - 1] == '/';
  const char *mark = "?";
  bool stored = fo_slice_append(out, start) &&
                fo_bytes_append(out, "/", adds && *added.path.at != '/') &&
                fo_slice_append(out, added.path) && append_query(out, added.query, &mark) &&
                append_query(out, own.query, &mark) && append_query(out, query, &mark);
  return stored ? NULL : fo_http_no_memory;
}

fo_kinship fo_url_kinship(const fo_url *from, const fo_url *to) {
  if (from->host_length != to->host_length ||
      memcmp(fo_url_host(from), fo_url_host(to), to->host_length) != 0)
    return FO_OTHER_ORIGIN;
  if (from->secure != to->secure)
    return to->secure ? FO_SAME_HOST_UPGRADED : FO_OTHER_ORIGIN;
  return from->port == to->port ? FO_SAME_ORIGIN : FO_OTHER_ORIGIN;
}

bool fo_url_write_private(const fo_url *url, fo_bytes *out) {
  size_t scheme_length = (size_t)(fo_url_host(url) - fo_url_text(url));
  return fo_bytes_append(out, fo_url_text(url), scheme_length) &&
         fo_slice_append(out, fo_slice_in(&url->credentials)) &&
         fo_bytes_append(out, fo_url_host(url), fo_bytes_size(&url->text) - scheme_length);
}

/* Leaves out `hidden`, a stretch of the text, as well as the query's values and the fragment. What
 * is left is ASCII, so that a message can go into JSON or a log. */
static void show(fo_slice text, fo_slice hidden, char *out, size_t room) {
  enum { PATH, NAME, VALUE, REST_OF_VALUE } place = PATH;
  size_t used = 0;
  for (const char *next = text.at; next < text.at + text.size && used + sizeof "\\x00" < room;
       next++) {
    bool shown = next < hidden.at || next >= hidden.at + hidden.size;
    if (shown && *next == '#') {
      if (!used) /* which would look like an empty text */
        used = (size_t)snprintf(out, room, "#***");
      break;
    }
    if (*next == (place == PATH ? '?' : '&')) {
      /* An item without a name may be a token. */
      fo_slice rest = {next + 1, (size_t)(text.at + text.size - next - 1)};
      fo_slice item = take_until(&rest, "&#");
      place = memchr(item.at, '=', item.size) ? NAME : VALUE;
    } else if (place == NAME && *next == '=') {
      place = VALUE;
    } else if (place == VALUE || place == REST_OF_VALUE) {
      if (shown && place == VALUE)
        used += (size_t)snprintf(out + used, room - used, "***");
      place = shown ? REST_OF_VALUE : place;
      continue;
    }
    if (shown && (fo_is_control(*next) || !fo_is_ascii(*next)))
      used += (size_t)snprintf(out + used, room - used, "\\x%02X", (unsigned char)*next);
    else if (shown)
      out[used++] = *next;
  }
  out[used] = '\0';
}

void fo_url_show(const fo_url *url, char *out, size_t room) {
  fo_slice text = {fo_url_text(url), fo_url_length(url)};
  show(text, (fo_slice){text.at, 0}, out, room);
}

/* In a malformed URL a password may hold any character, so all up to the last "@" goes. */
void fo_url_redact(fo_slice text, char *out, size_t room) {
  url_parts parts = split(text, "");
  const char *first = parts.slashes == 2 ? parts.authority.at : text.at;
  const char *at = memrchr(text.at, '@', text.size);
  show(text, (fo_slice){first, at ? (size_t)(at + 1 - first) : 0}, out, room);
}

void fo_url_free(fo_url *url) {
  fo_bytes_free(&url->text);
  fo_bytes_free(&url->credentials);
}

#include "http/request.h"

bool fo_request_is(const fo_request *request, const char *method) {
  return strcmp(request->method, method) == 0;
}

const char *fo_request_set_method(fo_request *request, fo_slice method) {
  if (method.size >= sizeof request->method || !fo_is_token(method.at, method.size))
    return "the method must be one word of at most 31 characters";
  for (size_t i = 0; i < method.size; i++)
    request->method[i] = (char)(fo_is_letter(method.at[i]) ? method.at[i] & ~32 : method.at[i]);
  request->method[method.size] = '\0';
  request->idempotent = fo_request_is(request, "GET") || fo_request_is(request, "HEAD") ||
                        fo_request_is(request, "PUT") || fo_request_is(request, "DELETE") ||
                        fo_request_is(request, "OPTIONS") || fo_request_is(request, "TRACE");
  return NULL;
}

static const char *add_string(fo_bytes *list, fo_slice start, const char *joint, fo_slice rest) {
  bool stored = fo_slice_append(list, start) && fo_slice_append(list, fo_slice_of(joint)) &&
                fo_slice_append(list, rest) && fo_bytes_append(list, "", 1);
  return stored ? NULL : fo_http_no_memory;
}

static void remove_strings(fo_bytes *list, bool (*unwanted)(const char *string)) {
  size_t kept = list->start;
  for (size_t at = list->start; at < list->end;) {
    size_t size = strlen(list->memory + at) + 1;
    if (!unwanted(list->memory + at)) {
      memmove(list->memory + kept, list->memory + at, size);
      kept += size;
    }
    at += size;
  }
  list->end = kept;
}

const char *fo_request_add_header(fo_request *request, fo_slice name, fo_slice value) {
  if (!fo_is_token(name.at, name.size))
    return "its name is not a token";
  for (size_t i = 0; i < value.size; i++) {
    if (value.at[i] == '\r' || value.at[i] == '\n' || !value.at[i])
      return "its value contains CR, LF or NUL";
  }
  /* The framing is the transport's: a wrong length would spill into the next request. */
  if (fo_is_word(name.at, name.size, "content-length") ||
      fo_is_word(name.at, name.size, "transfer-encoding"))
    return NULL;
  while (value.size && fo_is_blank(*value.at))
    fo_slice_skip(&value, 1);
  bool for_proxy = fo_is_word(name.at, name.size, "proxy-authorization");
  return add_string(for_proxy ? &request->proxy_headers : &request->headers, name,
                    value.size ? ": "
                    : value.at ? ";"
                               : ":",
                    value);
}

static fo_slice name_of(const char *header) {
  return (fo_slice){header, strcspn(header, ":;")};
}

bool fo_request_names(const fo_request *request, const char *name) {
  FO_EACH_STRING(header, &request->headers) {
    if (fo_is_word(header, name_of(header).size, name))
      return true;
  }
  return false;
}

const char *fo_request_add_route(fo_request *request, fo_route_tag tag, fo_slice text) {
  if (memchr(text.at, '\0', text.size))
    return "it contains NUL";
  if (tag == FO_ROUTE_CONNECT_TO && !fo_url_is_address(text))
    return "it must be an address and a port, as in 10.0.0.1:443 or [::1]:443";
  return add_string(&request->route, (fo_slice){&(char){(char)tag}, 1}, "", text);
}

/* Such as a client's default for JSON, under which no server could read a form. */
static bool mislabels_parts(const char *header) {
  size_t size = strlen(header);
  return fo_is_word(header, name_of(header).size, "content-type") &&
         !fo_starts_with(header, size, "content-type: multipart/");
}

const char *fo_request_describe_body(fo_request *request, const char *content_type) {
  if (fo_request_source_count(request) && fo_request_is(request, "HEAD"))
    return "a HEAD request cannot have one";
  if (request->parts)
    remove_strings(&request->headers, mislabels_parts);
  if (!content_type || fo_request_names(request, "content-type"))
    return NULL;
  return fo_request_add_header(request, fo_slice_of("content-type"), fo_slice_of(content_type));
}

bool fo_header_is_public(fo_slice name) {
  static const char *const names[] = {"accept",
                                      "accept-charset",
                                      "accept-encoding",
                                      "accept-language",
                                      "cache-control",
                                      "content-encoding",
                                      "content-language",
                                      "content-type",
                                      "if-match",
                                      "if-modified-since",
                                      "if-none-match",
                                      "if-range",
                                      "if-unmodified-since",
                                      "pragma",
                                      "priority",
                                      "proxy-authorization",
                                      "range",
                                      "te",
                                      "traceparent",
                                      "user-agent"};
  for (size_t i = 0; i < sizeof names / sizeof names[0]; i++) {
    if (fo_is_word(name.at, name.size, names[i]))
      return true;
  }
  return false;
}

static bool may_hold_secret(const char *header) {
  return !fo_header_is_public(name_of(header));
}

static bool describes_body(const char *header) {
  size_t size = strlen(header);
  return fo_starts_with(header, size, "content-") || fo_starts_with(header, size, "expect:");
}

static bool identifies_client(const char *entry) {
  return *entry == FO_TLS_CERT_FILE || *entry == FO_TLS_CERT_TEXT || *entry == FO_TLS_KEY_FILE ||
         *entry == FO_TLS_KEY_TEXT || *entry == FO_TLS_PASSWORD;
}

static bool names_address(const char *entry) {
  return *entry == FO_ROUTE_CONNECT_TO;
}

static const char *rewind_body(fo_request *request, fo_kinship kinship) {
  for (size_t i = 0; i < fo_request_source_count(request); i++) {
    fo_source *source = fo_request_source(request, i);
    if (kinship == FO_OTHER_ORIGIN && (source->size || request->parts))
      return "the request's body would go to another origin";
    if (!fo_source_rewind(source))
      return "the request's body cannot be read a second time";
  }
  return NULL;
}

const char *fo_request_redirect(fo_request *request, int status, fo_slice location) {
  bool posts = fo_request_is(request, "POST");
  if (status == 301 && posts)
    return "a 301 says that the POST was not carried out";
  bool becomes_get = status == 303 ? !fo_request_is(request, "HEAD") : status == 302 && posts;
  fo_url target = {0};
  const char *problem = fo_url_resolve(&target, &request->url, location);
  fo_kinship kinship = problem ? FO_OTHER_ORIGIN : fo_url_kinship(&request->url, &target);
  if (!problem && !becomes_get)
    problem = rewind_body(request, kinship);
  if (problem) {
    fo_url_free(&target);
    return problem;
  }

  fo_url_free(&request->url);
  request->url = target;
  if (becomes_get) {
    fo_request_set_method(request, fo_slice_of("GET"));
    remove_strings(&request->headers, describes_body);
    request->body = NULL;
    request->parts = NULL;
    request->part_count = 0;
  }
  if (kinship != FO_SAME_ORIGIN)
    remove_strings(&request->route, names_address);
  if (kinship == FO_OTHER_ORIGIN) {
    remove_strings(&request->headers, may_hold_secret);
    remove_strings(&request->route, identifies_client);
  }
  return NULL;
}

void fo_request_reset(fo_request *request) {
  *request = (fo_request){.url = request->url,
                          .headers = request->headers,
                          .proxy_headers = request->proxy_headers,
                          .route = request->route};
  fo_bytes_recycle(&request->url.text);
  fo_bytes_recycle(&request->headers);
  fo_bytes_recycle(&request->proxy_headers);
  fo_bytes_recycle(&request->route);
}

void fo_request_free(fo_request *request) {
  fo_url_free(&request->url);
  fo_bytes_free(&request->headers);
  fo_bytes_free(&request->proxy_headers);
  fo_bytes_free(&request->route);
}

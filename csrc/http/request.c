#include "http/request.h"

#include "http/text.h"

bool fo_request_is(const fo_request *request, const char *method) {
  return strcmp(request->method, method) == 0;
}

const char *fo_request_set_method(fo_request *request, const char *method, size_t size) {
  if (size >= sizeof request->method || !fo_is_token(method, size))
    return "the method must be one word of at most 31 characters";
  for (size_t i = 0; i < size; i++)
    request->method[i] = (char)(method[i] >= 'a' && method[i] <= 'z' ? method[i] - 32 : method[i]);
  request->method[size] = '\0';
  request->idempotent = fo_request_is(request, "GET") || fo_request_is(request, "HEAD") ||
                        fo_request_is(request, "PUT") || fo_request_is(request, "DELETE") ||
                        fo_request_is(request, "OPTIONS") || fo_request_is(request, "TRACE");
  return NULL;
}

const char *fo_request_add_header(fo_request *request, const char *name, size_t name_size,
                                  const char *value, size_t value_size) {
  if (!fo_is_token(name, name_size))
    return "its name is not a token";
  for (size_t i = 0; i < value_size; i++) {
    if (value[i] == '\r' || value[i] == '\n' || !value[i])
      return "its value contains CR, LF or NUL";
  }
  /* The framing is the transport's: a wrong length would spill into the next request. */
  if (fo_is_word(name, name_size, "content-length") ||
      fo_is_word(name, name_size, "transfer-encoding"))
    return NULL;
  for (; value_size && fo_is_blank(*value); value_size--)
    value++;

  const char *joint = value_size ? ": " : value ? ";" : ":";
  fo_bytes *headers = &request->headers;
  bool stored =
      fo_bytes_append(headers, name, name_size) && fo_bytes_append(headers, joint, strlen(joint)) &&
      fo_bytes_append(headers, value ? value : "", value_size) && fo_bytes_append(headers, "", 1);
  return stored ? NULL : fo_http_no_memory;
}

bool fo_request_names(const fo_request *request, const char *name) {
  FO_EACH_STRING(line, &request->headers) {
    if (fo_is_word(line, strcspn(line, ":;"), name))
      return true;
  }
  return false;
}

static const char *add_default(fo_request *request, const char *name, const char *value) {
  if (fo_request_names(request, name))
    return NULL;
  return fo_request_add_header(request, name, strlen(name), value, value ? strlen(value) : 0);
}

const char *fo_request_set_body(fo_request *request, const char *body, size_t size,
                                const char *content_type) {
  /* Servers ask these methods for a length even when there is nothing to send. */
  if (!body && (fo_request_is(request, "POST") || fo_request_is(request, "PUT") ||
                fo_request_is(request, "PATCH")))
    body = "";
  request->text = fo_source_of(body, size);
  request->body = body ? &request->text : NULL;
  return content_type ? add_default(request, "content-type", content_type) : NULL;
}

const char *fo_request_route(const fo_request *request, fo_route_tag tag) {
  FO_EACH_STRING(entry, &request->route) {
    if (*entry == (char)tag)
      return entry + 1;
  }
  return NULL;
}

const char *fo_request_add_route(fo_request *request, fo_route_tag tag, const char *text,
                                 size_t size) {
  if (memchr(text, '\0', size))
    return "it contains NUL";
  char first = (char)tag;
  bool stored = fo_bytes_append(&request->route, &first, 1) &&
                fo_bytes_append(&request->route, text, size) &&
                fo_bytes_append(&request->route, "", 1);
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

static bool describes_body(const char *header) {
  size_t size = strlen(header);
  return fo_starts_with(header, size, "content-") || fo_starts_with(header, size, "expect:");
}

static bool identifies_client(const char *entry) {
  return *entry == FO_ROUTE_CERT_FILE || *entry == FO_ROUTE_KEY_FILE;
}

const char *fo_request_redirect(fo_request *request, int status, const char *location,
                                size_t size) {
  bool becomes_get = status == 303 ? !fo_request_is(request, "HEAD")
                                   : status < 303 && fo_request_is(request, "POST");
  fo_url target = {0};
  const char *problem = fo_url_resolve(&target, &request->url, location, size);
  bool same_origin = !problem && fo_url_same_origin(&target, &request->url);
  if (!problem && !same_origin && !becomes_get && request->text.size)
    problem = "the request's body would go to another origin";
  if (problem) {
    fo_url_free(&target);
    return problem;
  }

  if (same_origin && !fo_bytes_size(&target.credentials)) {
    fo_bytes_free(&target.credentials);
    target.credentials = request->url.credentials;
    request->url.credentials = (fo_bytes){0};
  }
  fo_url_free(&request->url);
  request->url = target;
  if (becomes_get) {
    fo_request_set_method(request, "GET", 3);
    remove_strings(&request->headers, describes_body);
    request->text = (fo_source){0};
  }
  if (!same_origin) {
    fo_bytes_clear(&request->headers);
    remove_strings(&request->route, identifies_client);
  }
  return fo_request_set_body(request, request->text.memory, (size_t)request->text.size, NULL);
}

void fo_request_reset(fo_request *request) {
  fo_bytes_clear(&request->headers);
  fo_bytes_clear(&request->route);
  request->body = NULL;
  request->version = 0;
  request->paced = false;
}

void fo_request_free(fo_request *request) {
  fo_url_free(&request->url);
  fo_bytes_free(&request->headers);
  fo_bytes_free(&request->route);
}

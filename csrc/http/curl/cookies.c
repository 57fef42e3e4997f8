#include "http/curl/cookies.h"

#include <stdlib.h>
#include <time.h>

#include "base/lru.h"
#include "http/curl/curl.h"
#include "http/text.h"

enum { MOST_DOMAINS = 4096, MOST_PER_DOMAIN = 180, NAME_ROOM = 256 };

/* The fields of a cookie's line, which tabs separate. */
enum { DOMAIN_FIELD, SUBDOMAINS_FIELD, PATH_FIELD, SECURE_FIELD, EXPIRY_FIELD, NAME_FIELD };

typedef struct domain {
  fo_lru_entry base;
  struct curl_slist *cookies; /* oldest first */
} domain;

struct fo_cookie_jar {
  fo_lru domains;
};

static void clear_domain(fo_lru_entry *base) {
  curl_slist_free_all(((domain *)base)->cookies);
}

fo_cookie_jar *fo_cookie_jar_new(void) {
  static const fo_lru_kind kind = {sizeof(domain), MOST_DOMAINS, NULL, clear_domain};
  fo_cookie_jar *jar = malloc(sizeof *jar);
  if (jar)
    fo_lru_init(&jar->domains, &kind);
  return jar;
}

void fo_cookie_jar_free(fo_cookie_jar *jar) {
  fo_lru_free(&jar->domains);
  free(jar);
}

static const char *field_of(const char *line, int field) {
  static const char marker[] = "#HttpOnly_";
  if (strncmp(line, marker, sizeof marker - 1) == 0)
    line += sizeof marker - 1;
  for (const char *tab; field > 0 && (tab = strchr(line, '\t')); field--)
    line = tab + 1;
  return line;
}

static bool same_field(const char *one, const char *other, int field) {
  one = field_of(one, field);
  return strncmp(one, field_of(other, field), strcspn(one, "\t") + 1) == 0;
}

static bool same_cookie(const char *one, const char *other) {
  return same_field(one, other, NAME_FIELD) && same_field(one, other, PATH_FIELD) &&
         same_field(one, other, DOMAIN_FIELD);
}

/* Copies a host in lower case, without its brackets, its port or a leading dot. */
static size_t copy_name(char out[NAME_ROOM], const char *host, const char *endings) {
  if (*host == '[')
    endings = "]";
  host += *host == '[' || *host == '.';
  size_t size = 0;
  for (; size < NAME_ROOM - 1 && !strchr(endings, host[size]); size++)
    out[size] = fo_lower(host[size]);
  out[size] = '\0';
  return size;
}

/* libcurl takes a Host header for the host. */
static const char *host_of(const fo_request *request) {
  FO_EACH_STRING(line, &request->headers) {
    if (fo_starts_with(line, strlen(line), "host: "))
      return line + strlen("host: ");
  }
  return fo_url_host(&request->url);
}

bool fo_cookies_lend(const fo_request *request, CURL *handle, fo_bytes *lent) {
  fo_lru *domains = &request->cookies->domains;
  fo_bytes_clear(lent);
  /* Any text that is not a command starts the engine; this one holds no cookie. */
  bool done = !curl_easy_setopt(handle, CURLOPT_COOKIELIST, "#") &&
              !curl_easy_setopt(handle, CURLOPT_COOKIELIST, "ALL");
  char name[NAME_ROOM];
  copy_name(name, host_of(request), ":/?");
  for (const char *suffix = name; done && suffix; suffix = strchr(suffix + 1, '.')) {
    suffix += *suffix == '.';
    domain *found = fo_lru_find(domains, suffix, strlen(suffix));
    for (const struct curl_slist *cookie = found ? found->cookies : NULL; done && cookie;
         cookie = cookie->next)
      done = fo_bytes_append(lent, cookie->data, strlen(cookie->data) + 1) &&
             !curl_easy_setopt(handle, CURLOPT_COOKIELIST, cookie->data);
    if (found)
      fo_lru_release(domains, &found->base);
    if (!*suffix)
      break;
  }
  return done;
}

static void unlink_cookie(struct curl_slist **place) {
  struct curl_slist *cookie = *place;
  *place = cookie->next;
  cookie->next = NULL;
  curl_slist_free_all(cookie);
}

/* Removes the jar's cookie of the same name, path and domain; with `keep`, this one takes its
 * place. */
static bool replace(fo_cookie_jar *jar, const char *line, bool keep) {
  char name[NAME_ROOM];
  size_t size = copy_name(name, field_of(line, DOMAIN_FIELD), "\t");
  domain *found = fo_lru_acquire(&jar->domains, name, size);
  if (!found)
    return false;
  int older = 0;
  struct curl_slist **place = &found->cookies;
  for (; *place && !same_cookie((*place)->data, line); place = &(*place)->next)
    older++;
  if (*place)
    unlink_cookie(place);
  struct curl_slist *added = keep ? curl_slist_append(NULL, line) : NULL;
  if (added) {
    added->next = *place;
    *place = added;
  }
  if (added && older == MOST_PER_DOMAIN)
    unlink_cookie(&found->cookies);
  fo_lru_release(&jar->domains, &found->base);
  return added || !keep;
}

static bool was_lent(const fo_bytes *lent, const char *line) {
  FO_EACH_STRING(other, lent) {
    if (strcmp(line, other) == 0)
      return true;
  }
  return false;
}

static bool still_held(const struct curl_slist *held, const char *line) {
  while (held && !same_cookie(held->data, line))
    held = held->next;
  return held != NULL;
}

/* Only what differs from the loan is written, so calls that overlap do not undo each other. */
bool fo_cookies_collect(fo_cookie_jar *jar, CURL *handle, const fo_bytes *lent) {
  struct curl_slist *held = NULL;
  bool done = !curl_easy_getinfo(handle, CURLINFO_COOKIELIST, &held);
  FO_EACH_STRING(line, lent) {
    done = done && (still_held(held, line) || replace(jar, line, false));
  }
  for (const struct curl_slist *cookie = held; done && cookie; cookie = cookie->next) {
    long long expiry = strtoll(field_of(cookie->data, EXPIRY_FIELD), NULL, 10);
    done = was_lent(lent, cookie->data) ||
           replace(jar, cookie->data, expiry == 0 || expiry > time(NULL));
  }
  curl_slist_free_all(held);
  return done;
}

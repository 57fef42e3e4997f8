#include "http/curl/handshake.h"

#include <string.h>

void fo_handshake_init(fo_handshake *handshake, fo_endpoint *endpoint) {
  *handshake = (fo_handshake){.endpoint = endpoint,
                              .tls = endpoint->tls ? fo_tls_retain(endpoint->tls) : NULL};
}

/* libcurl may go on using the context, to say goodbye. */
static void release_context(fo_handshake *handshake) {
  if (handshake->context)
    SSL_CTX_set_app_data(handshake->context, NULL);
  SSL_CTX_free(handshake->context);
  handshake->context = NULL;
}

void fo_handshake_clear(fo_handshake *handshake) {
  release_context(handshake);
  fo_tls_release(&handshake->tls);
}

static fo_handshake *handshake_of(const SSL *ssl) {
  return SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
}

/* Resuming skips verification, so a session serves only the options that made it, and is never kept
 * where it could be the proxy's. */
static bool resumes(const fo_handshake *handshake) {
  return handshake && handshake->tls == handshake->endpoint->tls &&
         !handshake->endpoint->secure_proxy;
}

/* Sessions are copied in and out, since OpenSSL spoils one whose connection ends abruptly. */
static int on_session(SSL *ssl, SSL_SESSION *session) {
  fo_handshake *handshake = handshake_of(ssl);
  if (resumes(handshake)) {
    SSL_SESSION_free(handshake->endpoint->session);
    handshake->endpoint->session = SSL_SESSION_dup(session);
  }
  return 0;
}

static void offer_session(const fo_handshake *handshake, SSL *ssl) {
  if (!resumes(handshake) || !handshake->endpoint->session || !SSL_in_before(ssl))
    return;
  SSL_SESSION *session = SSL_SESSION_dup(handshake->endpoint->session);
  SSL_set_session(ssl, session);
  SSL_SESSION_free(session);
}

/* TLS 1.3 turns a client's certificate down only after the client's handshake has ended. */
static bool rejects_certificate(int alert) {
  return (alert >= SSL_AD_BAD_CERTIFICATE && alert <= SSL_AD_CERTIFICATE_UNKNOWN) ||
         alert == SSL_AD_UNKNOWN_CA || alert == SSL_AD_ACCESS_DENIED ||
         alert == SSL_AD_CERTIFICATE_REQUIRED;
}

/* Inside a proxy's TLS, sending the alert clears OpenSSL's errors. */
static bool was_refused(const SSL *ssl) {
  return fo_tls_refused() ||
         (SSL_get_verify_mode(ssl) != SSL_VERIFY_NONE && SSL_get_verify_result(ssl) != X509_V_OK);
}

/* libcurl has one result for a handshake that was refused and for one that was cut off. */
static void on_progress(const SSL *ssl, int where, int value) {
  fo_handshake *handshake = handshake_of(ssl);
  if (!handshake)
    return;
  if (where == SSL_CB_HANDSHAKE_START)
    offer_session(handshake, (SSL *)ssl);
  else if (where == SSL_CB_CONNECT_EXIT && value <= 0)
    handshake->refused |= was_refused(ssl);
  else if (where == SSL_CB_READ_ALERT)
    handshake->refused |= rejects_certificate(value & 0xff);
}

static CURLcode on_context(CURL *handle, void *context, void *data) {
  fo_handshake *handshake = data;
  char *address = NULL;
  if (!curl_easy_getinfo(handle, CURLINFO_PRIMARY_IP, &address) && address && *address)
    fo_endpoint_reach(handshake->endpoint, address);
  release_context(handshake);
  if (!fo_tls_apply(handshake->tls, context) || !SSL_CTX_set_app_data(context, handshake))
    return CURLE_SSL_CERTPROBLEM;
  SSL_CTX_up_ref(context);
  handshake->context = context;
  SSL_CTX_set_info_callback(context, on_progress);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
  SSL_CTX_sess_set_new_cb(context, on_session);
  return CURLE_OK;
}

static bool verifies(const fo_handshake *handshake) {
  return SSL_CTX_get_verify_mode(fo_tls_context(handshake->tls)) != SSL_VERIFY_NONE;
}

/* With VERIFYPEER, libcurl would parse a CA file on the loop, whatever else it is told. So it
 * checks only the name, and fo_tls_apply has OpenSSL verify the chain. */
bool fo_handshake_attach(fo_handshake *handshake, CURL *handle) {
  if (!handshake->tls)
    return true;
  long check_name = verifies(handshake) ? 2 : 0;
  curl_easy_setopt(handle, CURLOPT_SSL_SESSIONID_CACHE, 0L);
  curl_easy_setopt(handle, CURLOPT_SSL_VERIFYPEER, 0L);
  curl_easy_setopt(handle, CURLOPT_PROXY_SSL_VERIFYPEER, 0L);
  curl_easy_setopt(handle, CURLOPT_SSL_VERIFYHOST, check_name);
  curl_easy_setopt(handle, CURLOPT_PROXY_SSL_VERIFYHOST, check_name);
  return !curl_easy_setopt(handle, CURLOPT_SSL_CTX_DATA, handshake) &&
         !curl_easy_setopt(handle, CURLOPT_SSL_CTX_FUNCTION, on_context);
}

static const SSL *ssl_of(CURL *handle) {
  struct curl_tlssessioninfo *info = NULL;
  curl_easy_getinfo(handle, CURLINFO_TLS_SSL_PTR, &info);
  return info ? info->internals : NULL;
}

/* This holds unless some libcurl stops calling on_context, or undoes what it did. */
bool fo_handshake_verified(const fo_handshake *handshake, CURL *handle) {
  if (!handshake->endpoint->secure || !verifies(handshake))
    return true;
  const SSL *ssl = ssl_of(handle);
  return ssl && handshake_of(ssl) == handshake && SSL_get_verify_result(ssl) == X509_V_OK;
}

bool fo_handshake_http2(const fo_handshake *handshake, CURL *handle) {
  const fo_endpoint *endpoint = handshake->endpoint;
  if (!endpoint->http2 || !endpoint->secure)
    return endpoint->http2;
  const SSL *ssl = ssl_of(handle);
  const unsigned char *protocol = NULL;
  unsigned size = 0;
  if (ssl)
    SSL_get0_alpn_selected(ssl, &protocol, &size);
  return size == 2 && memcmp(protocol, "h2", 2) == 0;
}

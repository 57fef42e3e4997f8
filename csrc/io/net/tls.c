#include "io/net/tls.h"

#include <assert.h>
#include <errno.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "io/tls_cache.h"

enum { MOST_WRITTEN = 4 * FO_TLS_RECORD_SIZE };

struct fo_tls_session {
  fo_tls_request request;
  void (*loaded)(void *owner);
  void *owner;
  int descriptor;
  fo_tls *tls; /* once the options have loaded */
  SSL *ssl;    /* from the handshake's first step */
  fo_bytes unsent;
  int failure;
  enum { UNUSED, WRITTEN, READ } use;
  char name[FO_HOST_SIZE]; /* empty for none */
  char problem[400];
};

static int refuse(fo_tls_session *self, const char *what, const char *why) {
  snprintf(self->problem, sizeof self->problem, "%s%s", what, why);
  return self->failure = UV_EPROTO;
}

/* Starting */

/* An address is checked against the certificate's addresses, and is never sent as a name. */
static bool expect_name(SSL *ssl, char *name) {
  size_t length = strlen(name);
  if (length == 0 || X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), name))
    return true;
  if (length > 1 && name[length - 1] == '.')
    name[length - 1] = '\0';
  SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  return SSL_set1_host(ssl, name) && SSL_set_tlsext_host_name(ssl, name);
}

/* OpenSSL would write to the socket in a way that raises SIGPIPE, so it writes to memory. */
static bool make_ssl(fo_tls_session *self, SSL_CTX *context) {
  SSL *ssl = self->ssl = SSL_new(context);
  if (!ssl)
    return false;
  SSL_set0_rbio(ssl, BIO_new_socket(self->descriptor, BIO_NOCLOSE));
  SSL_set0_wbio(ssl, BIO_new(BIO_s_mem()));
  SSL_set_options(ssl, SSL_OP_NO_RENEGOTIATION);
  /* A peer that sends records with no data must not keep one read going. */
  SSL_clear_mode(ssl, SSL_MODE_AUTO_RETRY);
  SSL_set_connect_state(ssl);
  return SSL_get_rbio(ssl) && SSL_get_wbio(ssl) && expect_name(ssl, self->name);
}

static void options_loaded(fo_tls_request *request, fo_tls *tls) {
  fo_tls_session *self = FO_CONTAINER(request, fo_tls_session, request);
  self->tls = fo_tls_retain(tls);
  self->loaded(self->owner);
}

int fo_tls_session_new(fo_engine *engine, int descriptor, const fo_bytes *options, const char *name,
                       void (*loaded)(void *owner), void *owner, fo_tls_session **made) {
  fo_tls_session *self = *made = malloc(sizeof *self);
  if (!self)
    return UV_ENOMEM;
  *self = (fo_tls_session){.loaded = loaded, .owner = owner, .descriptor = descriptor};
  assert(!name || (name[0] && strlen(name) < sizeof self->name));
  snprintf(self->name, sizeof self->name, "%s", name ? name : "");
  fo_tls_request_init(&self->request, options_loaded);
  fo_tls *tls = NULL;
  int status = fo_tls_get(engine, options, &self->request, &tls);
  if (status < 0)
    fo_tls_session_free(made);
  else if (tls)
    options_loaded(&self->request, tls);
  fo_tls_release(&tls);
  return status;
}

void fo_tls_session_free(fo_tls_session **session) {
  if (!*session)
    return;
  fo_tls_cancel(&(*session)->request);
  SSL_free((*session)->ssl);
  fo_tls_release(&(*session)->tls);
  fo_bytes_free(&(*session)->unsent);
  free(*session);
  *session = NULL;
}

/* Moving bytes */

bool fo_tls_has_unsent(const fo_tls_session *session) {
  return fo_bytes_size(&session->unsent) > 0;
}

/* A failure to send leaves reading alone, since the peer may have said why it left. */
int fo_tls_flush(fo_tls_session *session) {
  fo_bytes *unsent = &session->unsent;
  if (!fo_tls_has_unsent(session))
    return 0;
  ssize_t sent =
      send(session->descriptor, fo_bytes_first(unsent), fo_bytes_size(unsent), MSG_NOSIGNAL);
  int status = sent < 0 ? -errno : (size_t)sent < fo_bytes_size(unsent) ? UV_EAGAIN : 0;
  if (sent > 0)
    fo_bytes_consume(unsent, (size_t)sent);
  else if (status != UV_EAGAIN)
    fo_bytes_free(unsent);
  return status;
}

static bool append_memory(fo_bytes *bytes, BIO *memory) {
  char *data = NULL;
  long size = BIO_get_mem_data(memory, &data);
  return size == 0 || (fo_bytes_append(bytes, data, (size_t)size) && BIO_reset(memory));
}

static int diagnose(fo_tls_session *self, int result) {
  int system_error = errno;
  int error = SSL_get_error(self->ssl, result);
  if (error == SSL_ERROR_WANT_READ)
    return UV_EAGAIN;
  if (error == SSL_ERROR_ZERO_RETURN)
    return 0;
  if (!fo_tls_refused())
    return self->failure = system_error == ETIMEDOUT ? UV_ETIMEDOUT : UV_ECONNRESET;
  if (ERR_GET_REASON(ERR_peek_last_error()) == SSL_R_CERTIFICATE_VERIFY_FAILED)
    return refuse(self, "certificate verify failed: ",
                  X509_verify_cert_error_string(SSL_get_verify_result(self->ssl)));
  const char *reason = ERR_reason_error_string(ERR_peek_last_error());
  return refuse(self, "TLS failed: ", reason ? reason : "OpenSSL gave no reason");
}

/* Follows each call into OpenSSL. Returns its count, or else what went wrong. */
static int conclude(fo_tls_session *self, int result) {
  int status = result > 0 ? result : diagnose(self, result);
  if (!append_memory(&self->unsent, SSL_get_wbio(self->ssl)))
    status = self->failure = UV_ENOMEM;
  fo_tls_clear_errors();
  return status;
}

/* OpenSSL would take an error that another of its users left over for the next call's. */
static int begin_call(const fo_tls_session *self) {
  assert(self->ssl || self->failure);
  fo_tls_clear_errors();
  errno = 0;
  return self->failure;
}

int fo_tls_handshake(fo_tls_session *session) {
  if (fo_tls_problem(session->tls))
    refuse(session, "", fo_tls_problem(session->tls));
  else if (!session->ssl && !make_ssl(session, fo_tls_context(session->tls)))
    session->failure = UV_ENOMEM;
  if (begin_call(session) < 0)
    return session->failure;
  int status = conclude(session, SSL_do_handshake(session->ssl));
  fo_tls_flush(session);
  return status > 0 ? 0 : status == 0 ? UV_ECONNRESET : status;
}

ssize_t fo_tls_read(fo_tls_session *session, char room[FO_TLS_RECORD_SIZE]) {
  if (begin_call(session) < 0)
    return session->failure;
  int got = conclude(session, SSL_read(session->ssl, room, FO_TLS_RECORD_SIZE));
  if (got > 0)
    session->use = READ;
  return got;
}

ssize_t fo_tls_write(fo_tls_session *session, const char *bytes, size_t size) {
  int status = begin_call(session) < 0 ? session->failure : fo_tls_flush(session);
  if (status < 0 || size == 0)
    return status;
  if (SSL_get_shutdown(session->ssl) & SSL_SENT_SHUTDOWN)
    return UV_EPIPE;
  int taken = conclude(
      session, SSL_write(session->ssl, bytes, size < MOST_WRITTEN ? (int)size : MOST_WRITTEN));
  if (taken <= 0)
    return taken == 0 ? UV_EPIPE : taken;
  if (session->use == UNUSED)
    session->use = WRITTEN;
  status = fo_tls_flush(session);
  return status < 0 && status != UV_EAGAIN ? status : taken;
}

void fo_tls_shutdown(fo_tls_session *session) {
  if (begin_call(session) < 0 || (SSL_get_shutdown(session->ssl) & SSL_SENT_SHUTDOWN))
    return;
  SSL_shutdown(session->ssl);
  conclude(session, 1);
  fo_tls_flush(session);
}

/* What is known of it */

bool fo_tls_only_written(const fo_tls_session *session) {
  return session->use == WRITTEN;
}

const char *fo_tls_session_problem(const fo_tls_session *session) {
  return session->problem;
}

const char *fo_tls_peer_certificate(const fo_tls_session *session, char *pem, size_t *size) {
  X509 *certificate = sk_X509_value(SSL_get_peer_cert_chain(session->ssl), 0);
  BIO *memory = certificate ? BIO_new(BIO_s_mem()) : NULL;
  bool written = memory && PEM_write_bio_X509(memory, certificate);
  size_t needed = written ? BIO_ctrl_pending(memory) : 0;
  if (written && pem)
    written = needed <= *size && BIO_read(memory, pem, (int)needed) > 0;
  *size = needed;
  BIO_free(memory);
  fo_tls_clear_errors();
  return written ? OBJ_nid2ln(X509_get_signature_nid(certificate)) : NULL;
}

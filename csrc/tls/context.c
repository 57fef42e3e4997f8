#include "tls/context.h"

#include <assert.h>
#include <curl/curl.h>
#include <errno.h>
#include <openssl/err.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { AUTHORITIES, CERTIFICATE, KEY, INPUT_COUNT };

/* PEM, in a file or as text. */
typedef struct input {
  const char *path, *text;
  struct stat status; /* of the file, from just before it was read */
} input;

struct fo_tls {
  int users;
  SSL_CTX *context;
  fo_bytes options;
  char *default_file, *default_folder; /* of authorities */
  input inputs[INPUT_COUNT];
  char problem[320];
};

/* OpenSSL frees its globals at exit, which would crash a thread that is loading. */
static atomic_int loads;
static atomic_bool exiting;

static void await_loads(void) {
  exiting = true;
  for (int waited = 0; loads > 0 && waited < 2000; waited++)
    usleep(1000);
}

static void forget_loads(void) {
  loads = 0;
}

/* Exit handlers run in reverse order, so OpenSSL registers its own first. */
static void guard_exit(void) {
  OPENSSL_init_ssl(0, NULL);
  atexit(await_loads);
  pthread_atfork(NULL, NULL, forget_loads);
}

static const char *variable(const char *name) {
  const char *value = getenv(name);
  return value && *value ? value : NULL;
}

static bool choose_default_authorities(fo_tls *tls) {
  const curl_version_info_data *curl = curl_version_info(CURLVERSION_NOW);
  const char *file = variable("CURL_CA_BUNDLE");
  const char *folder = variable("SSL_CERT_DIR");
  if (!file && !(file = variable("SSL_CERT_FILE")))
    file = curl->cainfo;
  if (!file && !folder)
    folder = curl->capath ? curl->capath : X509_get_default_cert_dir();
  tls->inputs[AUTHORITIES].path = tls->default_file = file ? strdup(file) : NULL;
  tls->default_folder = folder ? strdup(folder) : NULL;
  return (!file || tls->default_file) && (!folder || tls->default_folder);
}

static bool given(const input *pem) {
  return pem->path || pem->text;
}

static bool choose_inputs(fo_tls *tls) {
  static const char tags[INPUT_COUNT][2] = {{FO_TLS_CA_FILE, FO_TLS_CA_TEXT},
                                            {FO_TLS_CERT_FILE, FO_TLS_CERT_TEXT},
                                            {FO_TLS_KEY_FILE, FO_TLS_KEY_TEXT}};
  input *inputs = tls->inputs;
  for (int i = 0; i < INPUT_COUNT; i++) {
    inputs[i].path = fo_tls_option(&tls->options, tags[i][0]);
    inputs[i].text = fo_tls_option(&tls->options, tags[i][1]);
  }
  if (!given(&inputs[KEY]) || !given(&inputs[CERTIFICATE]))
    inputs[KEY] = inputs[CERTIFICATE];
  if (!fo_tls_option(&tls->options, FO_TLS_UNVERIFIED))
    return given(&inputs[AUTHORITIES]) || choose_default_authorities(tls);
  inputs[AUTHORITIES] = (input){0};
  return true;
}

fo_tls *fo_tls_new(const fo_bytes *options) {
  static pthread_once_t guarded = PTHREAD_ONCE_INIT;
  pthread_once(&guarded, guard_exit);
  fo_tls *tls = calloc(1, sizeof *tls);
  if (!tls)
    return NULL;
  tls->users = 1;
  if (!fo_tls_copy_options(&tls->options, options) || !choose_inputs(tls))
    fo_tls_release(&tls);
  return tls;
}

__attribute__((format(printf, 2, 3))) static bool fail(fo_tls *tls, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(tls->problem, sizeof tls->problem, format, arguments);
  va_end(arguments);
  return false;
}

/* Without this, OpenSSL would ask for a passphrase at the terminal. */
static int give_password(char *out, int room, int writing, void *password) {
  (void)writing;
  int size = password ? snprintf(out, (size_t)room, "%s", (const char *)password) : -1;
  return size < room ? size : -1;
}

/* These return NULL, or what is wrong with the PEM. */

static const char *read_authorities(fo_tls *tls, BIO *pem) {
  STACK_OF(X509_INFO) *items = PEM_X509_INFO_read_bio(pem, NULL, give_password, NULL);
  int added = 0;
  for (int i = 0; i < sk_X509_INFO_num(items); i++) {
    X509 *authority = sk_X509_INFO_value(items, i)->x509;
    added += authority && X509_STORE_add_cert(SSL_CTX_get_cert_store(tls->context), authority);
  }
  sk_X509_INFO_pop_free(items, X509_INFO_free);
  return added ? NULL : "it is not a list of certificates in PEM";
}

static const char *read_certificate(fo_tls *tls, BIO *pem) {
  X509 *certificate = PEM_read_bio_X509_AUX(pem, NULL, give_password, NULL);
  if (!certificate)
    return "it holds no certificate in PEM";
  bool used = SSL_CTX_use_certificate(tls->context, certificate);
  X509_free(certificate);
  while (used && (certificate = PEM_read_bio_X509(pem, NULL, give_password, NULL))) {
    used = SSL_CTX_add1_chain_cert(tls->context, certificate);
    X509_free(certificate);
  }
  return used ? NULL : "OpenSSL finds it too weak, or of a type that it does not know";
}

static const char *read_key(fo_tls *tls, BIO *pem) {
  const char *password = fo_tls_option(&tls->options, FO_TLS_PASSWORD);
  EVP_PKEY *key = PEM_read_bio_PrivateKey(pem, NULL, give_password, (void *)password);
  if (!key)
    return password ? "tls.password is wrong, or it holds no key in PEM"
                    : "it needs a passphrase in tls.password, or holds no key in PEM";
  bool used = SSL_CTX_use_PrivateKey(tls->context, key) && SSL_CTX_check_private_key(tls->context);
  EVP_PKEY_free(key);
  return used ? NULL : "it does not belong to the certificate";
}

static bool read_input(fo_tls *tls, int index) {
  static const struct {
    const char *name;
    const char *(*read)(fo_tls *tls, BIO *pem);
  } kinds[INPUT_COUNT] = {{"the CA certificates", read_authorities},
                          {"the client certificate", read_certificate},
                          {"the client key", read_key}};
  input *source = &tls->inputs[index];
  if (!given(source))
    return true;
  if (source->path)
    stat(source->path, &source->status);
  BIO *pem = source->path ? BIO_new_file(source->path, "re") : BIO_new_mem_buf(source->text, -1);
  const char *problem = pem ? kinds[index].read(tls, pem) : strerror(errno);
  BIO_free(pem);
  return !problem || fail(tls, "cannot use %s in %s: %s", kinds[index].name,
                          source->path ? source->path : "the text given", problem);
}

/* libcurl gives the version of the OpenSSL that it runs on, as in "OpenSSL/3.0.22". */
static bool shares_openssl(fo_tls *tls) {
  const char *theirs = curl_version_info(CURLVERSION_NOW)->ssl_version;
  const char *ours = OpenSSL_version(OPENSSL_VERSION);
  size_t name = strcspn(ours, " ");
  if (theirs && strncmp(theirs, ours, name) == 0 && theirs[name] == '/' &&
      strncmp(theirs + name + 1, ours + name + 1, strspn(ours + name + 1, "0123456789.")) == 0)
    return true;
  return fail(tls, "libcurl uses %s, but must use the same library as fanout: %s",
              theirs ? theirs : "no TLS library", ours);
}

static bool build(fo_tls *tls) {
  if (!shares_openssl(tls))
    return false;
  SSL_CTX *context = tls->context = SSL_CTX_new(TLS_client_method());
  if (!context)
    return fail(tls, "OpenSSL could not make a context");
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  bool verifies = !fo_tls_option(&tls->options, FO_TLS_UNVERIFIED);
  SSL_CTX_set_verify(context, verifies ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
  /* As in curl, an authority need not be a root. */
  X509_STORE *store = SSL_CTX_get_cert_store(context);
  X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
  if (tls->default_folder && !X509_STORE_load_locations(store, NULL, tls->default_folder))
    return fail(tls, "cannot use the CA certificates in %s", tls->default_folder);
  return read_input(tls, AUTHORITIES) && read_input(tls, CERTIFICATE) && read_input(tls, KEY);
}

void fo_tls_load(fo_tls *tls) {
  loads++;
  if (exiting) {
    fail(tls, "the process is ending");
  } else {
    build(tls);
    OPENSSL_thread_stop();
  }
  loads--;
}

fo_tls *fo_tls_retain(fo_tls *tls) {
  tls->users++;
  return tls;
}

void fo_tls_release(fo_tls **tls) {
  fo_tls *released = *tls;
  *tls = NULL;
  if (!released || --released->users > 0)
    return;
  SSL_CTX_free(released->context);
  fo_bytes_free(&released->options);
  free(released->default_file);
  free(released->default_folder);
  free(released);
}

const char *fo_tls_problem(const fo_tls *tls) {
  return tls->problem[0] ? tls->problem : NULL;
}

/* A file that is missing for the moment is being replaced, and what was read from it will do. */
bool fo_tls_outdated(const fo_tls *tls) {
  for (int i = 0; i < INPUT_COUNT; i++) {
    const struct stat *then = &tls->inputs[i].status;
    struct stat now;
    if (tls->inputs[i].path && stat(tls->inputs[i].path, &now) == 0 &&
        (now.st_ino != then->st_ino || now.st_size != then->st_size ||
         memcmp(&now.st_ctim, &then->st_ctim, sizeof now.st_ctim) != 0))
      return true;
  }
  return false;
}

SSL_CTX *fo_tls_context(const fo_tls *tls) {
  assert(tls->context && !fo_tls_problem(tls));
  return tls->context;
}

bool fo_tls_apply(const fo_tls *tls, SSL_CTX *context) {
  SSL_CTX *loaded = fo_tls_context(tls);
  X509_STORE *store = SSL_CTX_get_cert_store(loaded);
  SSL_CTX_set_verify(context, SSL_CTX_get_verify_mode(loaded), NULL);
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
  if (!SSL_CTX_set1_verify_cert_store(context, store) ||
      !SSL_CTX_set1_chain_cert_store(context, store))
    return false;
  X509 *certificate = SSL_CTX_get0_certificate(loaded);
  STACK_OF(X509) *chain = NULL;
  return !certificate || (SSL_CTX_get0_chain_certs(loaded, &chain) &&
                          SSL_CTX_use_cert_and_key(context, certificate,
                                                   SSL_CTX_get0_privatekey(loaded), chain, 1));
}

bool fo_tls_refused(void) {
  unsigned long error = ERR_peek_error();
#ifdef SSL_R_UNEXPECTED_EOF_WHILE_READING
  if (ERR_GET_REASON(error) == SSL_R_UNEXPECTED_EOF_WHILE_READING)
    return false;
#endif
  return error && ERR_GET_LIB(error) != ERR_LIB_SYS;
}

void fo_tls_clear_errors(void) {
  if (ERR_peek_error())
    ERR_clear_error();
}

#include "cli/remote.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/streams/tls_relay.h"
#include "host/channel.h"

enum { CONNECT_TIMEOUT_S = 30 };

static bool part_copy(CURLU *parsed, CURLUPart part, char *text, size_t size)
{
    char *value = NULL;
    bool ok = curl_url_get(parsed, part, &value, CURLU_DEFAULT_PORT) == CURLUE_OK &&
              snprintf(text, size, "%s", value) < (int)size;
    curl_free(value);
    return ok;
}

static bool url_take(struct remote *remote, const char *url, struct error *error)
{
    char scheme[8] = "", path[2], host[sizeof remote->host];
    CURLU *parsed = curl_url();
    bool ok = curl_url_set(parsed, CURLUPART_URL, url, CURLU_DEFAULT_SCHEME) == CURLUE_OK &&
              part_copy(parsed, CURLUPART_SCHEME, scheme, sizeof scheme) &&
              part_copy(parsed, CURLUPART_HOST, host, sizeof host) &&
              part_copy(parsed, CURLUPART_PORT, remote->port, sizeof remote->port) &&
              part_copy(parsed, CURLUPART_PATH, path, sizeof path);
    curl_url_cleanup(parsed);
    remote->is_secure = strcmp(scheme, "https") == 0;
    /* A token travels in the clear only within the host. */
    if (!ok || !(remote->is_secure || (!strcmp(scheme, "http") && !strcmp(host, "127.0.0.1"))))
        return error_set(error, ERR_NO_SERVICE, "BERTH_URL must be https://HOST:PORT, not \"%s\"",
                         url);
    snprintf(remote->url, sizeof remote->url, "%s://%s:%s", scheme, host, remote->port);
    const char *bare = host + (*host == '[');
    snprintf(remote->host, sizeof remote->host, "%.*s", (int)strcspn(bare, "]"), bare);
    return true;
}

bool remote_init(struct remote *remote, const char *url, const char *token, const char *trust,
                 struct error *error)
{
    static const char blanks[] = " \t\r\n"; /* as a token read from a file may have */
    *remote = (struct remote){0};
    token = token ? token + strspn(token, blanks) : "";
    if (!url_take(remote, url, error))
        return false;
    if (!*token)
        return error_set(
            error, ERR_UNAUTHORIZED,
            "set BERTH_TOKEN to what `berth token create` prints on the service's host");
    snprintf(remote->authorization, sizeof remote->authorization, "Authorization: Bearer %.*s",
             (int)strcspn(token, blanks), token);
    if (trust && strncmp(trust, TLS_PIN_PREFIX, strlen(TLS_PIN_PREFIX)) == 0)
        remote->pin = trust;
    else if (trust && *trust)
        remote->authorities = trust;
    /* A connection's thread may still run when the program ends. */
    OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL);
    return !remote->authorities || file_exists(remote->authorities) ||
           error_set(error, ERR_UNTRUSTED_SERVICE,
                     "BERTH_CA must be a pin (" TLS_PIN_PREFIX "...) or a file, and %s is neither",
                     trust);
}

void remote_configure(const struct remote *remote, CURL *http)
{
    curl_easy_setopt(http, CURLOPT_URL, remote->url);
    curl_easy_setopt(http, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    curl_easy_setopt(http, CURLOPT_TCP_KEEPALIVE, 1L);
    if (remote->pin) {
        curl_easy_setopt(http, CURLOPT_PINNEDPUBLICKEY, remote->pin);
        curl_easy_setopt(http, CURLOPT_SSL_VERIFYPEER, 0L);
        curl_easy_setopt(http, CURLOPT_SSL_VERIFYHOST, 0L);
    }
    if (remote->pin || remote->authorities) {
        curl_easy_setopt(http, CURLOPT_CAINFO, remote->authorities);
        curl_easy_setopt(http, CURLOPT_CAPATH, NULL);
    } else {
        curl_easy_setopt(http, CURLOPT_SSL_OPTIONS, (long)CURLSSLOPT_NATIVE_CA);
    }
}

static bool certificate_refuse(const struct remote *remote, struct error *error)
{
    return error_set(error, ERR_UNTRUSTED_SERVICE,
                     "the certificate of %s %s; set BERTH_CA to the pin that `berth doctor` shows "
                     "on its host",
                     remote->url,
                     remote->pin ? "does not match the pin" : "is not trusted for that name");
}

bool remote_explain(const struct remote *remote, CURLcode result, struct error *error)
{
    switch (result) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_PINNEDPUBKEYNOTMATCH:
    case CURLE_SSL_CACERT_BADFILE: return !certificate_refuse(remote, error);
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_SSL_CONNECT_ERROR:
        return !error_set(error, ERR_NO_SERVICE,
                          "cannot reach %s (%s); check BERTH_URL and the service's listen setting",
                          remote->url, curl_easy_strerror(result));
    default: return false;
    }
}

/* It frees itself, on its own thread, once both sides have ended. */
struct tunnel {
    struct tls_relay relay;
    uv_loop_t loop;
    BIO *tcp;
};

static SSL *tls_connect(const struct remote *remote, int socket, struct error *error)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (context && remote->authorities)
        SSL_CTX_load_verify_file(context, remote->authorities);
    else if (context && !remote->pin)
        SSL_CTX_set_default_verify_paths(context);
    SSL *tls = context ? SSL_new(context) : NULL;
    SSL_CTX_free(context);
    bool ok = tls && X509_VERIFY_PARAM_set_flags(SSL_get0_param(tls), X509_V_FLAG_PARTIAL_CHAIN);
    ok = ok && SSL_set1_host(tls, remote->host);
    ok = ok && SSL_set_tlsext_host_name(tls, remote->host);
    ok = ok && SSL_set_fd(tls, socket);
    ok = ok && SSL_connect(tls) == 1;
    X509 *certificate = ok ? SSL_get0_peer_certificate(tls) : NULL;
    bool is_trusted =
        certificate && (remote->pin ? !strcmp(tls_pin_of(certificate).text, remote->pin)
                                    : SSL_get_verify_result(tls) == X509_V_OK);
    if (is_trusted)
        return tls;
    if (ok)
        certificate_refuse(remote, error);
    else
        tls_failed(error, ERR_NO_SERVICE, remote->url);
    SSL_free(tls);
    return NULL;
}

static void on_closed(struct tls_relay *relay)
{
    (void)relay;
}

static void tunnel_run(void *argument)
{
    struct tunnel *tunnel = argument;
    uv_run(&tunnel->loop, UV_RUN_DEFAULT);
    uv_loop_close(&tunnel->loop);
    BIO_free(tunnel->tcp);
    free(tunnel);
}

static bool tunnel_open(struct tunnel *tunnel, const struct remote *remote, struct error *error)
{
    tunnel->tcp = BIO_new_connect(strstr(remote->url, "//") + 2);
    if (!tunnel->tcp ||
        BIO_set_conn_mode(tunnel->tcp, BIO_SOCK_NODELAY | BIO_SOCK_KEEPALIVE) <= 0 ||
        BIO_do_connect(tunnel->tcp) <= 0)
        return !remote_explain(remote, CURLE_COULDNT_CONNECT, error);
    int socket = (int)BIO_get_fd(tunnel->tcp, NULL);
    SSL *tls = NULL;
    tunnel->relay.on_closed = on_closed;
    if (remote->is_secure && !(tls = tls_connect(remote, socket, error)))
        return false;
    return tls_relay_open(&tunnel->relay, &tunnel->loop, (uv_os_sock_t)socket, tls) ||
           error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
}

uv_file remote_connect(const struct remote *remote, struct error *error)
{
    host_channel_ignore_hang_ups();
    struct tunnel *tunnel = calloc(1, sizeof *tunnel);
    if (!tunnel || uv_loop_init(&tunnel->loop) != 0) {
        free(tunnel);
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
        return -1;
    }
    if (tunnel_open(tunnel, remote, error)) {
        uv_os_sock_t plain;
        uv_thread_t thread;
        if (tls_relay_connect(&tunnel->relay, &plain)) {
            tls_relay_run(&tunnel->relay);
            if (uv_thread_create(&thread, tunnel_run, tunnel) == 0)
                return host_channel_from_socket(plain);
        }
        error_set(error, ERR_OUT_OF_RESOURCES, "out of sockets or threads");
        tls_relay_close(&tunnel->relay);
    }
    tunnel_run(tunnel);
    return -1;
}

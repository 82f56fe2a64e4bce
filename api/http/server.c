#include "api/http/server.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/http/certificate.h"
#include "api/http/exchange.h"
#include "api/http/frontend.h"
#include "common/members.h"
#include "host/firewall.h"

enum { CONNECTION_LIMIT = 2048, HEADER_MEMORY = 128 << 10, HEAD_TIMEOUT_S = 10 };

/* The router unescapes, once it has split the path. */
static size_t keep_escapes(void *unused, struct MHD_Connection *connection, char *text)
{
    (void)unused, (void)connection;
    return strlen(text);
}

static bool listener_open(struct listener *listener, struct server *server, bool needs_token,
                          struct error *error)
{
    *listener = (struct listener){server, .needs_token = needs_token};
    listener->http =
        MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_AUTO_INTERNAL_THREAD |
                             MHD_USE_NO_LISTEN_SOCKET | MHD_USE_ITC | MHD_ALLOW_UPGRADE,
                         0, NULL, NULL, exchange_advance, listener, MHD_OPTION_NOTIFY_COMPLETED,
                         exchange_complete, NULL, MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL,
                         MHD_OPTION_CONNECTION_LIMIT, (unsigned)CONNECTION_LIMIT,
                         MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)HEADER_MEMORY, MHD_OPTION_END);
    return listener->http || error_set(error, ERR_OUT_OF_RESOURCES, "cannot start the HTTP server");
}

bool server_open(struct server *server, struct service *service, const struct route *routes,
                 struct error *error)
{
    *server = (struct server){.service = service, .routes = routes};
    uv_mutex_init(&server->change_log_lock);
    idempotency_init(&server->idempotency);
    connections_init(&server->connections);
    memory_budget_init(&server->memory);
    if (!tokens_open(&server->tokens, service->folder.text, service->boot_id, error))
        return false;
    if (!listener_open(&server->local, server, false, error))
        return false;
    return listener_open(&server->network, server, true, error);
}

static bool address_split(const char *address, char host[static UV_MAXHOSTNAMESIZE], long *port,
                          struct error *error)
{
    bool is_bracketed = *address == '[';
    size_t length = strcspn(address + is_bracketed, is_bracketed ? "]" : ":");
    const char *rest = address + is_bracketed + length;
    bool is_closed = !is_bracketed || *rest == ']';
    rest += is_bracketed && is_closed;
    char *end = (char *)rest;
    *port = *rest == ':' && rest[1] ? strtol(rest + 1, &end, 10) : SERVER_DEFAULT_PORT;
    snprintf(host, UV_MAXHOSTNAMESIZE, "%.*s", (int)length, address + is_bracketed);
    if (!length)
        snprintf(host, UV_MAXHOSTNAMESIZE, "0.0.0.0");
    return (is_closed && !*end && *port >= 0 && *port <= UINT16_MAX &&
            host[strspn(host, "0123456789")]) ||
           error_set(error, ERR_INVALID_FIELD, "give HOST, HOST:PORT, [IPV6]:PORT or :PORT");
}

static bool address_resolve(struct server *server, const char *host, long port,
                            struct sockaddr_storage *address, struct error *error)
{
    char service[24];
    snprintf(service, sizeof service, "%ld", port);
    uv_getaddrinfo_t request;
    int result = uv_getaddrinfo(&server->service->loop, &request, NULL, host, service,
                                &(struct addrinfo){.ai_socktype = SOCK_STREAM});
    if (result != 0)
        return error_set(error, ERR_INVALID_FIELD, "%s", uv_strerror(result));
    memcpy(address, request.addrinfo->ai_addr, request.addrinfo->ai_addrlen);
    uv_freeaddrinfo(request.addrinfo);
    return true;
}

bool server_listen_tcp(struct server *server, const char *address, bool is_secure, int *port,
                       struct error *error)
{
    unsigned idle_s = (unsigned)member_number(server->service->configuration, "idle_timeout");
    struct frontend_options options = {
        .tokens = &server->tokens,
        .http = server->network.http,
        .connections = &server->connections,
        .head_timeout_s = idle_s < HEAD_TIMEOUT_S ? idle_s : HEAD_TIMEOUT_S,
        .idle_timeout_s = idle_s,
        .refusals = &server->refusals,
    };
    char host[UV_MAXHOSTNAMESIZE];
    long wanted;
    bool ok = address_split(address, host, &wanted, error);
    ok = ok && address_resolve(server, host, wanted, &options.address, error);
    if (ok && is_secure) {
        options.tls = certificate_load(server->service, host, error);
        ok = options.tls != NULL;
    }
    if (!ok || !frontend_open(&options, port, error))
        return error_prefix(error, "cannot listen on %s", address);
    if (is_secure) {
        snprintf(server->url, sizeof server->url,
                 strchr(host, ':') ? "https://[%s]:%d" : "https://%s:%d", host, *port);
        server->pin = tls_pin_of(SSL_CTX_get0_certificate(options.tls));
    }
    if (host_firewall_advice(host))
        fprintf(stderr, "berthd: %s\n", host_firewall_advice(host));
    return true;
}

/* One request and its reply, as the server and the request_ and reply_ functions share them. */
#pragma once

#include <microhttpd.h>

#include "api/http/byte_pipe.h"
#include "api/http/server.h"

enum { BODY_LIMIT = 1 << 20 };

struct exchange {
    struct request request;
    const struct listener *listener;
    struct MHD_Connection *connection;
    const char *method, *path;
    uint64_t start_time;
    uv_os_sock_t socket;
    const struct route *route;
    json_t *headers;

    char *body;
    size_t body_size;
    struct error body_error; /* if `is_body_refused` */
    bool is_body_refused;

    struct memory_claim memory;
    size_t reply_reserved; /* of that, for reply_bytes() */

    unsigned status;
    const char *failure;           /* the name of its error code, or NULL */
    char allowed[64];              /* the path's methods, if the request has another */
    struct MHD_Response *response; /* not yet queued */
    uv_file tunnel;
    struct host_relay_filter *tunnel_filter; /* may be NULL */

    /* While a route streams, the connection's thread moves bytes and a second runs the handler. */
    bool has_thread;
    uv_thread_t thread;
    uv_sem_t progressed; /* posted once `is_body_wanted` is set, and once `response` is */
    struct byte_pipe *upload, *download;
    uint64_t upload_size;
    const char *stream_type;
    bool is_body_wanted, is_streaming, is_cut_short, is_upload_complete;
};

/* libmicrohttpd's two callbacks. */
enum MHD_Result exchange_advance(void *listener, struct MHD_Connection *connection,
                                 const char *path, const char *method, const char *version,
                                 const char *data, size_t *size, void **context);
void exchange_complete(void *unused, struct MHD_Connection *connection, void **context,
                       enum MHD_RequestTerminationCode why);

void exchange_init(struct exchange *exchange, const struct listener *listener,
                   struct MHD_Connection *connection, const char *method, const char *path);

/* Replaces any reply that has not been sent. */
void exchange_fail(struct exchange *exchange, const struct error *error);

/* Finds the route, and checks the caller's role, the path's names and the query. */
bool exchange_route(struct exchange *exchange, struct error *error);
enum role route_role(const struct route *route);

/* Adds the call to the metrics and the log of changes, once its outcome is known. */
void exchange_audit(struct exchange *exchange);

/* A body that cannot be kept is dropped, and body_parse() then says why. */
void body_append(struct exchange *exchange, const char *data, size_t size);
bool body_parse(struct exchange *exchange, struct error *error);
bool body_too_large(struct error *error); /* returns false */

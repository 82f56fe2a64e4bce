/* One request and its reply, as the server and the request_ and reply_ functions share them. */
#pragma once

#include <microhttpd.h>

#include "api/conduit.h"
#include "api/request.h"

struct exchange {
    struct request request;
    struct MHD_Connection *connection;
    uv_os_sock_t socket;
    const struct route *route;
    json_t *headers;

    char *body;
    size_t body_size;

    unsigned status;
    struct MHD_Response *response; /* not yet queued */
    uv_file tunnel;

    /* While a route streams, the connection's thread moves bytes and a second runs the handler. */
    bool has_thread;
    uv_thread_t thread;
    uv_sem_t replied; /* posted once `response` is set */
    struct conduit *upload, *download;
    const char *stream_type;
    bool is_streaming, is_cut_short, is_upload_complete;
};

void exchange_init(struct exchange *exchange, struct service *service,
                   struct MHD_Connection *connection);

/* Replaces any reply that has not been sent. */
void exchange_fail(struct exchange *exchange, const struct error *error);

/* Finds the route and checks the path's names and the query, or sets the reply and fails. */
bool exchange_route(struct exchange *exchange, const char *method, const char *path);

/* An RFC 9457 document, whose "status" follows from the error's code. */
json_t *problem_create(const struct error *error);

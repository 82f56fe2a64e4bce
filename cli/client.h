/* Calls to the service, which is started if none answers. A problem document becomes the error. */
#pragma once

#include <jansson.h>

#include "cli/remote.h"

struct client {
    struct path folder; /* the state folder; empty with BERTH_URL */
    struct remote remote;
    CURL *http;   /* NULL until a call needs libcurl */
    bool retries; /* its calls are safe to repeat, so they are retried while the service restarts */
    bool is_standalone; /* its service is this command's own, and never comes back */
    bool only_connects; /* it starts no service */
};

/* A period in which the service cannot be reached. It starts zeroed. */
struct outage {
    uint64_t start;
};

struct call {
    const char *method;
    struct path path;
    json_t *query; /* its members become parameters; may be NULL */
    json_t *body;  /* may be NULL */

    /* If set, gets a successful reply's body as it arrives, and the call returns JSON null. */
    bool (*receive)(void *context, const char *data, size_t size, struct error *error);
    /* If set, gives the request's body piece by piece: a count, 0 at the end, or -1 on failure. */
    int64_t (*send)(void *context, char *data, size_t size, struct error *error);
    void *context;
    const char *accept, *idempotency_key;
};

bool client_open(struct client *client, struct error *error);
void client_close(struct client *client);

/* Makes a client of the same service, for another thread. */
struct client client_copy(const struct client *client);

bool client_is_remote(const struct client *client); /* on another host, for all it knows */

/* The reply, which is JSON null if it has no body; NULL on failure. */
json_t *client_call(struct client *client, const struct call *call, struct error *error);

/* A call whose reply is not needed. Consumes `query` and `body`. */
bool call_discarding(struct client *client, const char *method, struct path path, json_t *query,
                     json_t *body, struct error *error);

/* As client_call(), for a route that reports progress; that is shown on standard error. */
json_t *client_call_with_progress(struct client *client, const struct call *call,
                                  struct error *error);

/* Has the service switch to `protocol`. Returns the connection, a blocking socket, or -1. */
uv_file client_open_tunnel(struct client *client, const char *path, const char *protocol,
                           struct error *error);

/* "/v1/COLLECTION/NAME/ACTION", with the name escaped. `action` may be NULL. */
struct path client_path(const char *collection, const char *name, const char *action);

/* Finds the local service afresh, or starts one; with BERTH_URL there is nothing to do. */
bool client_reach(struct client *client, struct error *error);

/* Call this after a failure. If the service is unreachable, and has been for under a minute, it
 * pauses and returns true. For the first seconds the client starts no service, since whoever
 * stopped the old one may be about to start another. */
bool client_await_service(struct client *client, struct outage *outage, const struct error *error);

/* Shared by the files that implement the client. */
bool daemon_program(struct path *program, struct error *error);
uv_file client_connect(struct client *client, struct error *error);
bool client_take_problem(json_t *problem, struct error *error); /* returns false */

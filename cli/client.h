/* Calls to the service, which is started if none answers. A problem document becomes the error. */
#pragma once

#include <curl/curl.h>
#include <jansson.h>

#include "host/files.h"

struct client {
    struct path folder; /* the state folder */
    CURL *http;
};

struct call {
    const char *method;
    struct path path;
    json_t *query; /* its members become parameters; may be NULL */
    json_t *body;  /* may be NULL */

    /* If set, gets a successful reply's body as it arrives, and the call returns JSON null. */
    bool (*receive)(void *context, const char *data, size_t size, struct error *error);
    void *context;
    const char *accept;
};

bool client_open(struct client *client, struct error *error);
void client_close(struct client *client);

/* The reply, which is JSON null if it has no body; NULL on failure. */
json_t *client_call(struct client *client, const struct call *call, struct error *error);

/* As client_call(), for a route that reports progress; that is shown on a terminal. */
json_t *client_call_with_progress(struct client *client, const struct call *call,
                                  struct error *error);

/* Has the service switch to `protocol`. Returns the connection, a blocking socket, or -1. */
uv_file client_open_tunnel(struct client *client, const struct call *call, const char *protocol,
                           struct error *error);

/* "/v1/COLLECTION/NAME/ACTION", with the name escaped. `action` may be NULL. */
struct path client_path(const char *collection, const char *name, const char *action);

/* For the files of the client itself. */
uv_file client_connect(struct client *client, struct error *error);
json_t *client_target(const struct call *call); /* the path with its query, as a string */
bool client_take_problem(json_t *problem, struct error *error); /* returns false */

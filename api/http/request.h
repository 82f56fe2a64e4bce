/* What a route's handler sees. A handler is plain blocking code on a thread of its own. It replies
 * once, or returns false and its error goes out as a problem document. */
#pragma once

#include "api/http/access.h"
#include "daemon/vm/vm.h"
#include "host/relay.h"

#define TYPE_BYTES "application/octet-stream"
#define TYPE_JSON "application/json"
#define TYPE_JSON_LINES "application/x-ndjson"

struct server;

struct request {
    struct caller caller; /* writes with reply_write(), after reply_begin() */
    struct service *service;
    struct server *server;
    struct principal principal;
    char names[2][NAME_LIMIT + 1]; /* what stood for the path's {placeholders} */
    struct vm *vm;                 /* on routes below /v1/vms/{name} */
    json_t *query;                 /* checked against the route's table, with defaults */
    json_t *body;                  /* an object; likewise, if the route has a table for it */
    const char *fingerprint;       /* of a call with an Idempotency-Key, or NULL */
    unsigned failure_status;       /* a handler may set it, in place of its error code's own */
};

/* A caller needs the route's role. It must be an admin if the query or the body names a host path
 * or sets a privileged field, if the route has no role, or if the route checks its own body and
 * gives no table for it. */
struct route {
    const char *method, *path;
    enum role role;
    bool (*handle)(struct request *request, struct error *error);
    const struct field *query; /* NULL for none */
    const struct field *body;  /* NULL for none, unless `reads_body` is set */
    bool checks_body;          /* the handler applies the table itself, and gets the body as sent */
    bool reads_body;           /* the body is not JSON but bytes, for request_read() */
    bool streams;              /* the handler may use reply_begin() */
    bool is_idempotent;        /* it creates a VM, and takes an Idempotency-Key */
    bool makes_many;           /* one for each of its `names`, and replies with them as `vms` */
};

const char *request_header(struct request *request, const char *name); /* "" if it is absent */

/* The next piece of the body: its size, 0 at the end, or -1 if the client has gone. */
int64_t request_read(struct request *request, void *data, size_t size);

/* Counts memory against the caller's token until the request ends. Call it before allocating
 * anything whose size the caller chooses. It may wait for the token's other requests. */
bool request_reserve(struct request *request, size_t size, struct error *error);
void request_release(struct request *request, size_t size);

/* Memory for reply_bytes(), reserved as above. */
void *reply_allocate(struct request *request, size_t size, struct error *error);

/* Consumes `json`. Returns false for NULL, so that it can wrap a call that may fail. */
bool reply_json(struct request *request, unsigned status, json_t *json);
bool reply_bytes(struct request *request, const char *type, void *data, size_t size); /* frees it */
bool reply_constant(struct request *request, const char *type, const void *data, size_t size);
bool reply_empty(struct request *request);

/* A reply of any length in constant memory. Nothing is sent before the first write, which may be
 * empty, so until then the handler can still fail properly. A later failure cuts the reply short,
 * or becomes the last line, {"error": PROBLEM}, if the type is TYPE_JSON_LINES. With that type,
 * progress is written too. A write blocks while the client is slow, and fails once it has gone. */
void reply_begin(struct request *request, const char *type);
bool reply_write(struct request *request, const void *data, size_t size);
bool reply_line(struct request *request, json_t *json); /* consumes it */

/* Switches the connection to `protocol` and joins it to `stream`, a socket, which is consumed.
 * Fails if `stream` is -1, or if the client did not ask for that upgrade. */
bool reply_tunnel(struct request *request, const char *protocol, uv_file stream,
                  struct error *error);

/* That last check alone, for a handler that has to wait for its stream. */
bool request_check_upgrade(struct request *request, const char *protocol, struct error *error);

/* Has the tunnel's bytes go through `filter`, which is destroyed with the request. */
void reply_set_tunnel_filter(struct request *request, struct host_relay_filter *filter);

/* Takes a request from its headers through its handler to its reply. */
#include "api/http/exchange.h"

#include <stdlib.h>

#include "api/http/request_head.h"
#include "common/members.h"
#include "host/identity.h"
#include "host/pages.h"

/* A body that is too large and gave no length is read this far, as no reply can come sooner. */
enum { DRAIN_LIMIT = 16 * BODY_LIMIT };

static void handler_run(struct exchange *exchange)
{
    struct error error = {ERR_INTERNAL, "the call failed without saying why"};
    const struct route *route = exchange->route;
    host_identity_assume(exchange->request.principal.identity);
    bool ok = body_parse(exchange, &error) &&
              (route->is_idempotent ? idempotency_serve(&exchange->request, route, &error)
                                    : route->handle(&exchange->request, &error));
    host_identity_assume(NULL);
    if (!ok)
        exchange_fail(exchange, &error);
    exchange_audit(exchange);
}

static void handler_thread(void *argument)
{
    struct exchange *exchange = argument;
    handler_run(exchange);
    if (exchange->upload)
        byte_pipe_close(exchange->upload);
    byte_pipe_close(exchange->download);
    if (!exchange->is_streaming)
        uv_sem_post(&exchange->progressed);
}

static bool handler_detach(struct exchange *exchange)
{
    exchange->download = byte_pipe_create();
    if (!exchange->download ||
        (exchange->route->reads_body && !(exchange->upload = byte_pipe_create())))
        return false;
    uv_sem_init(&exchange->progressed, 0);
    exchange->has_thread = uv_thread_create(&exchange->thread, handler_thread, exchange) == 0;
    return exchange->has_thread;
}

static void client_note_waiting(struct exchange *exchange, bool waits)
{
    if (exchange->listener->needs_token)
        connections_set_waiting(&exchange->request.server->connections, exchange->socket, waits);
}

static enum MHD_Result reply_queue(struct exchange *exchange)
{
    if (!exchange->response)
        return MHD_NO;
    return MHD_queue_response(exchange->connection, exchange->status, exchange->response);
}

static uint64_t announced_size(struct exchange *exchange)
{
    return strtoull(request_header(&exchange->request, "Content-Length"), NULL, 10);
}

/* libmicrohttpd hangs up after a reply that comes before the body, so a local client that is still
 * sending would miss it. For a remote client, the front end keeps the connection open a while. */
static enum MHD_Result reply_early(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    bool has_body = announced_size(exchange) || *request_header(request, "Transfer-Encoding");
    bool may = *request_header(request, "Expect") ||
               (exchange->listener->needs_token && (has_body || !request->principal.role));
    return may && !exchange->is_streaming ? reply_queue(exchange) : MHD_YES;
}

static bool caller_identify(struct exchange *exchange, struct error *error)
{
    struct request *request = &exchange->request;
    if (!exchange->listener->needs_token) {
        request->principal = (struct principal){ROLE_ADMIN, .name = "(local)"};
        return true;
    }
    struct server *server = request->server;
    const char *secret = request_head_bearer(request_header(request, "Authorization"));
    if (!token_check(&server->tokens, secret, &request->principal, error))
        return false;
    if (!connections_set_token(&server->connections, exchange->socket, secret,
                               request->principal.name, error))
        return false;
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(exchange->connection, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE);
    return info->header_size <= REQUEST_HEAD_LIMIT || request_head_too_large(error);
}

static bool size_check(struct exchange *exchange, uint64_t size, struct error *error)
{
    if (!exchange->route->reads_body)
        return size <= BODY_LIMIT || body_too_large(error);
    int64_t limit = member_number(exchange->request.service->configuration, "upload_limit");
    return size <= (uint64_t)limit ||
           error_set(error, ERR_TOO_LARGE,
                     "an upload may have %lld MiB, the service's upload_limit",
                     (long long)limit >> 20);
}

static enum MHD_Result headers_received(struct exchange *exchange)
{
    struct error error;
    if (!caller_identify(exchange, &error) || !exchange_route(exchange, &error) ||
        !size_check(exchange, announced_size(exchange), &error)) {
        exchange_fail(exchange, &error);
        exchange_audit(exchange);
        exchange->route = NULL;
        return reply_early(exchange);
    }
    if (!exchange->route->reads_body)
        return MHD_YES;
    if (!handler_detach(exchange))
        return MHD_NO;
    /* Wait for the handler, which may refuse the upload before it is sent. */
    uv_sem_wait(&exchange->progressed);
    if (exchange->is_body_wanted)
        return MHD_YES;
    uv_sem_post(&exchange->progressed);
    return reply_early(exchange);
}

static enum MHD_Result body_received(struct exchange *exchange, const char *data, size_t size)
{
    if (!exchange->upload) {
        body_append(exchange, data, size);
        return !exchange->listener->needs_token || exchange->body_size <= DRAIN_LIMIT;
    }
    exchange->upload_size += size;
    struct error too_large; /* no reply can be sent in the middle of a body */
    if (!size_check(exchange, exchange->upload_size, &too_large))
        return MHD_NO;
    byte_pipe_write(exchange->upload, data, size); /* dropped once the handler has finished */
    return MHD_YES;
}

static enum MHD_Result request_received(struct exchange *exchange)
{
    if (exchange->upload) {
        exchange->is_upload_complete = true;
        byte_pipe_close(exchange->upload);
    } else if (exchange->route && !exchange->route->streams) {
        handler_run(exchange);
    } else if (exchange->route && !handler_detach(exchange)) {
        return MHD_NO;
    }
    if (exchange->has_thread)
        uv_sem_wait(&exchange->progressed);
    return reply_queue(exchange);
}

enum MHD_Result exchange_advance(void *listener, struct MHD_Connection *connection,
                                 const char *path, const char *method, const char *version,
                                 const char *data, size_t *size, void **context)
{
    (void)version;
    bool is_new = !*context;
    if (is_new && !(*context = malloc(sizeof(struct exchange))))
        return MHD_NO;
    struct exchange *exchange = *context;
    if (is_new)
        exchange_init(exchange, listener, connection, method, path);
    size_t received = *size;
    *size = 0;
    client_note_waiting(exchange, true);
    enum MHD_Result result = is_new     ? headers_received(exchange)
                             : received ? body_received(exchange, data, received)
                                        : request_received(exchange);
    bool is_open_ended = exchange->is_streaming || exchange->status == MHD_HTTP_SWITCHING_PROTOCOLS;
    client_note_waiting(exchange, !is_new && !received && is_open_ended);
    return result;
}

void exchange_complete(void *unused, struct MHD_Connection *connection, void **context,
                       enum MHD_RequestTerminationCode why)
{
    (void)unused, (void)connection, (void)why;
    struct exchange *exchange = *context;
    if (!exchange)
        return;
    if (exchange->has_thread) {
        if (exchange->upload)
            byte_pipe_close(exchange->upload);
        byte_pipe_close(exchange->download);
        uv_thread_join(&exchange->thread);
        uv_sem_destroy(&exchange->progressed);
    }
    client_note_waiting(exchange, false);
    if (exchange->response)
        MHD_destroy_response(exchange->response);
    file_close(exchange->tunnel);
    if (exchange->tunnel_filter)
        exchange->tunnel_filter->destroy(exchange->tunnel_filter);
    if (exchange->request.vm)
        vm_release(exchange->request.vm);
    byte_pipe_destroy(exchange->upload);
    byte_pipe_destroy(exchange->download);
    json_decref(exchange->request.query);
    json_decref(exchange->request.body);
    json_decref(exchange->headers);
    host_pages_free(exchange->body, BODY_LIMIT);
    request_release(&exchange->request, exchange->memory.size);
    free(exchange);
    *context = NULL;
}

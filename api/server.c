#include "api/server.h"

#include <stdlib.h>
#include <string.h>

#include "api/exchange.h"
#include "host/channel.h"
#include "host/service.h"

enum { BODY_LIMIT = 1 << 20, CONNECTION_LIMIT = 2048, HEADER_MEMORY = 128 << 10 };

static bool too_large(struct error *error)
{
    return error_set(error, "too_large", "a JSON body may have at most %d MiB", BODY_LIMIT >> 20);
}

static bool body_parse(struct exchange *exchange, struct error *error)
{
    static const struct field no_fields[] = {{0}};
    static const char byte_order_mark[3] = "\xef\xbb\xbf";
    const char *text = exchange->body;
    size_t size = exchange->body_size;
    if (size > BODY_LIMIT)
        return too_large(error);
    if (size >= 3 && memcmp(text, byte_order_mark, 3) == 0) {
        text += 3;
        size -= 3;
    }
    json_error_t fault = {0};
    json_t *body = size ? json_loadb(text, size, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &fault)
                        : json_object();
    if (!body)
        return error_set(error, "malformed_json",
                         "the body is not valid JSON in UTF-8: %s, at line %d, column %d",
                         fault.text, fault.line, fault.column);
    const struct route *route = exchange->route;
    if (!json_is_object(body))
        error_set(error, "malformed_json", "the body must be a JSON object");
    else if (route->checks_body)
        exchange->request.body = json_incref(body);
    else
        exchange->request.body =
            fields_apply(route->body ? route->body : no_fields, NULL, body, error);
    json_decref(body);
    return exchange->request.body != NULL;
}

static void handler_run(struct exchange *exchange)
{
    struct error error = {"internal", "the call failed without saying why"};
    if (!body_parse(exchange, &error) || !exchange->route->handle(&exchange->request, &error))
        exchange_fail(exchange, &error);
}

static void handler_thread(void *argument)
{
    struct exchange *exchange = argument;
    handler_run(exchange);
    if (exchange->upload)
        conduit_close(exchange->upload);
    conduit_close(exchange->download);
    if (!exchange->is_streaming)
        uv_sem_post(&exchange->replied);
}

static bool handler_detach(struct exchange *exchange)
{
    exchange->download = conduit_create();
    if (!exchange->download ||
        (exchange->route->reads_body && !(exchange->upload = conduit_create())))
        return false;
    uv_sem_init(&exchange->replied, 0);
    exchange->has_thread = uv_thread_create(&exchange->thread, handler_thread, exchange) == 0;
    return exchange->has_thread;
}

static enum MHD_Result reply_queue(struct exchange *exchange)
{
    if (!exchange->response)
        return MHD_NO;
    return MHD_queue_response(exchange->connection, exchange->status, exchange->response);
}

/* A reply before the body makes the server hang up, and a client that is still sending would
 * miss it. So it is sent at once only if the client waits for one, or the body is too large. */
static enum MHD_Result headers_received(struct exchange *exchange, const char *method,
                                        const char *path)
{
    struct request *request = &exchange->request;
    bool is_large = strtoull(request_header(request, "Content-Length"), NULL, 10) > BODY_LIMIT;
    if (exchange_route(exchange, method, path)) {
        if (exchange->route->reads_body)
            return handler_detach(exchange) ? MHD_YES : MHD_NO;
        if (!is_large)
            return MHD_YES;
        struct error error;
        too_large(&error);
        exchange_fail(exchange, &error);
    }
    exchange->route = NULL;
    return *request_header(request, "Expect") ? reply_queue(exchange) : MHD_YES;
}

static enum MHD_Result body_received(struct exchange *exchange, const char *data, size_t size)
{
    if (exchange->upload) {
        conduit_write(exchange->upload, data, size); /* dropped once the handler has finished */
        return MHD_YES;
    }
    exchange->body_size += size;
    if (!exchange->route || exchange->body_size > BODY_LIMIT)
        return MHD_YES;
    if (!exchange->body && !(exchange->body = malloc(BODY_LIMIT)))
        return MHD_NO;
    memcpy(exchange->body + exchange->body_size - size, data, size);
    return MHD_YES;
}

static enum MHD_Result request_received(struct exchange *exchange)
{
    if (exchange->upload) {
        exchange->is_upload_complete = true;
        conduit_close(exchange->upload);
    } else if (exchange->route && !exchange->route->streams) {
        handler_run(exchange);
    } else if (exchange->route && !handler_detach(exchange)) {
        return MHD_NO;
    }
    if (exchange->has_thread)
        uv_sem_wait(&exchange->replied);
    return reply_queue(exchange);
}

static enum MHD_Result on_request(void *service, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *data, size_t *size, void **context)
{
    (void)version;
    struct exchange *exchange = *context;
    if (!exchange) {
        if (!(*context = exchange = malloc(sizeof *exchange)))
            return MHD_NO;
        exchange_init(exchange, service, connection);
        return headers_received(exchange, method, path);
    }
    size_t received = *size;
    *size = 0;
    return received ? body_received(exchange, data, received) : request_received(exchange);
}

static void on_completed(void *unused, struct MHD_Connection *connection, void **context,
                         enum MHD_RequestTerminationCode why)
{
    (void)unused, (void)connection, (void)why;
    struct exchange *exchange = *context;
    if (!exchange)
        return;
    if (exchange->has_thread) {
        if (exchange->upload)
            conduit_close(exchange->upload);
        conduit_close(exchange->download);
        uv_thread_join(&exchange->thread);
        uv_sem_destroy(&exchange->replied);
    }
    if (exchange->response)
        MHD_destroy_response(exchange->response);
    if (exchange->request.vm)
        vm_release(exchange->request.vm);
    file_close(exchange->tunnel);
    conduit_destroy(exchange->upload);
    conduit_destroy(exchange->download);
    json_decref(exchange->request.query);
    json_decref(exchange->request.body);
    json_decref(exchange->headers);
    free(exchange->body);
    free(exchange);
    *context = NULL;
}

/* The router unescapes, once it has split the path. */
static size_t keep_escapes(void *unused, struct MHD_Connection *connection, char *text)
{
    (void)unused, (void)connection;
    return strlen(text);
}

static void accept_connections(void *argument)
{
    struct server *server = argument;
    struct sockaddr local = {.sa_family = AF_UNIX};
    for (uv_file connection; (connection = host_channel_accept(server->listener)) >= 0;)
        MHD_add_connection(server->http, connection, &local, sizeof local); /* which owns it */
}

bool server_start(struct server *server, struct service *service, struct error *error)
{
    *server =
        (struct server){service, path_join(service->folder.text, BERTH_SOCKET_NAME), .http = NULL};
    server->http =
        MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_AUTO_INTERNAL_THREAD |
                             MHD_USE_NO_LISTEN_SOCKET | MHD_USE_ITC | MHD_ALLOW_UPGRADE,
                         0, NULL, NULL, on_request, service, MHD_OPTION_NOTIFY_COMPLETED,
                         on_completed, NULL, MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL,
                         MHD_OPTION_CONNECTION_LIMIT, (unsigned)CONNECTION_LIMIT,
                         MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)HEADER_MEMORY, MHD_OPTION_END);
    if (!server->http)
        return error_set(error, "out_of_resources", "cannot start the HTTP server");
    server->listener = host_channel_listen(server->socket.text, error);
    if (!server->listener)
        return false;
    /* The user may have chosen a folder that others can enter. */
    uv_fs_t request;
    int result = uv_fs_chmod(NULL, &request, server->socket.text, 0600, NULL);
    uv_fs_req_cleanup(&request);
    return file_check(result, "protect", server->socket.text, error) &&
           (uv_thread_create(&server->acceptor, accept_connections, server) == 0 ||
            error_set(error, "out_of_resources", "cannot start a thread"));
}

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/http/exchange.h"
#include "api/http/json_response.h"
#include "api/http/problem.h"
#include "api/http/request_head.h"
#include "common/members.h"
#include "common/text.h"
#include "host/channel.h"
#include "host/relay.h"
#include "host/socket.h"

enum { HANG_UP_CHECK_MS = 200, STREAM_BLOCK_SIZE = 64 << 10 };

static struct exchange *exchange_of(void *request)
{
    return request;
}

const char *request_header(struct request *request, const char *name)
{
    json_t *headers = exchange_of(request)->headers;
    for (void *at = json_object_iter(headers); at; at = json_object_iter_next(headers, at)) {
        if (strcasecmp(json_object_iter_key(at), name) == 0)
            return json_string_value(json_object_iter_value(at));
    }
    return "";
}

int64_t request_read(struct request *request, void *data, size_t size)
{
    struct exchange *exchange = exchange_of(request);
    if (!exchange->is_body_wanted && !exchange->is_streaming) {
        exchange->is_body_wanted = true;
        uv_sem_post(&exchange->progressed);
    }
    int64_t count;
    do
        count = byte_pipe_read(exchange->upload, data, size, HANG_UP_CHECK_MS);
    while (count == BYTE_PIPE_TIMEOUT);
    return count == BYTE_PIPE_END && !exchange->is_upload_complete ? -1 : count;
}

static bool memory_take(struct exchange *exchange, size_t size, int64_t timeout_s,
                        struct error *error)
{
    struct request *request = &exchange->request;
    /* The socket's owner is trusted, and has no token to count against. */
    return !exchange->listener->needs_token ||
           memory_reserve(&request->server->memory, &exchange->memory, size,
                          (uint64_t)timeout_s * 1000, &request->caller, error);
}

bool request_reserve(struct request *request, size_t size, struct error *error)
{
    int64_t timeout_s = member_number(request->service->configuration, "idle_timeout");
    return memory_take(exchange_of(request), size, timeout_s, error);
}

void request_release(struct request *request, size_t size)
{
    struct exchange *exchange = exchange_of(request);
    if (exchange->listener->needs_token)
        memory_release(&request->server->memory, &exchange->memory, size);
}

void *reply_allocate(struct request *request, size_t size, struct error *error)
{
    if (!request_reserve(request, size, error))
        return NULL;
    exchange_of(request)->reply_reserved = size;
    void *data = malloc(size);
    if (!data)
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    return data;
}

static bool reply_set(struct exchange *exchange, unsigned status, const char *header,
                      const char *value, struct MHD_Response *response)
{
    if (exchange->response)
        MHD_destroy_response(exchange->response);
    exchange->status = status;
    exchange->response = response;
    if (response && header)
        MHD_add_response_header(response, header, value);
    if (response) /* Guests write the logs, so a browser must not take one for a page. */
        MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    return true; /* without a response the connection is closed */
}

static bool reply_document(struct exchange *exchange, unsigned status, const char *type,
                           json_t *json)
{
    return reply_set(exchange, status, "Content-Type", type, json_response_create(json));
}

bool reply_json(struct request *request, unsigned status, json_t *json)
{
    return json && reply_document(exchange_of(request), status, TYPE_JSON, json);
}

/* Some client generators know no other binary type, so openapi.yaml offers TYPE_BYTES as well. */
static const char *file_type(struct request *request, const char *type)
{
    return strcasecmp(request_header(request, "Accept"), TYPE_BYTES) == 0 ? TYPE_BYTES : type;
}

bool reply_bytes(struct request *request, const char *type, void *data, size_t size)
{
    struct exchange *exchange = exchange_of(request);
    struct error error;
    /* Data that is already in memory does not wait for room. */
    if (size > exchange->reply_reserved &&
        !memory_take(exchange, size - exchange->reply_reserved, 0, &error)) {
        free(data);
        exchange_fail(exchange, &error);
        return true;
    }
    bool is_json = strcmp(type, TYPE_JSON) == 0;
    return reply_set(exchange, MHD_HTTP_OK, "Content-Type",
                     is_json ? type : file_type(request, type),
                     MHD_create_response_from_buffer(size, data, MHD_RESPMEM_MUST_FREE));
}

bool reply_constant(struct request *request, const char *type, const void *data, size_t size)
{
    return reply_set(exchange_of(request), MHD_HTTP_OK, "Content-Type", file_type(request, type),
                     MHD_create_response_from_buffer(size, (void *)data, MHD_RESPMEM_PERSISTENT));
}

bool reply_empty(struct request *request)
{
    return reply_set(exchange_of(request), MHD_HTTP_NO_CONTENT, NULL, NULL,
                     MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT));
}

static ssize_t stream_read(void *context, uint64_t position, char *data, size_t size)
{
    (void)position;
    struct exchange *exchange = context;
    for (;;) {
        int64_t count = byte_pipe_read(exchange->download, data, size, HANG_UP_CHECK_MS);
        if (count > 0)
            return (ssize_t)count;
        if (count == BYTE_PIPE_END && !exchange->is_cut_short)
            return MHD_CONTENT_READER_END_OF_STREAM;
        if (count == BYTE_PIPE_END || host_socket_has_hung_up(exchange->socket))
            return MHD_CONTENT_READER_END_WITH_ERROR;
    }
}

void reply_begin(struct request *request, const char *type)
{
    exchange_of(request)->stream_type = type;
}

bool reply_write(struct request *request, const void *data, size_t size)
{
    struct exchange *exchange = exchange_of(request);
    if (!exchange->is_streaming) {
        exchange->is_streaming = true;
        reply_set(exchange, MHD_HTTP_OK, "Content-Type", exchange->stream_type,
                  MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_SIZE,
                                                    stream_read, exchange, NULL));
        /* HTTP replies follow the whole request, so what is left of its body is dropped. */
        if (exchange->upload)
            byte_pipe_close(exchange->upload);
        uv_sem_post(&exchange->progressed);
    }
    return byte_pipe_write(exchange->download, data, size);
}

bool reply_line(struct request *request, json_t *json)
{
    char *text = json_dumps(json, JSON_COMPACT);
    json_decref(json);
    if (!text)
        return false;
    size_t size = strlen(text);
    text[size++] = '\n';
    bool ok = reply_write(request, text, size);
    free(text);
    return ok;
}

static void tunnel_run(void *context, struct MHD_Connection *connection, void *request_context,
                       const char *early, size_t early_size, MHD_socket socket,
                       struct MHD_UpgradeResponseHandle *handle)
{
    (void)connection, (void)request_context;
    struct exchange *exchange = context;
    if (exchange->tunnel_filter)
        exchange->tunnel_filter->observe(exchange->tunnel_filter, early, early_size);
    struct error error;
    if (!early_size || host_channel_send(exchange->tunnel, early, early_size, NULL, &error))
        host_sockets_relay(socket, exchange->tunnel, exchange->tunnel_filter);
    else
        error_log(&error, "cannot pass on the start of a stream");
    file_close(exchange->tunnel);
    exchange->tunnel = -1;
    MHD_upgrade_action(handle, MHD_UPGRADE_ACTION_CLOSE);
}

bool request_check_upgrade(struct request *request, const char *protocol, struct error *error)
{
    return strcasecmp(request_header(request, "Upgrade"), protocol) == 0 ||
           error_set(error, ERR_UPGRADE_REQUIRED, "send the header \"Upgrade: %s\"", protocol);
}

void reply_set_tunnel_filter(struct request *request, struct host_relay_filter *filter)
{
    exchange_of(request)->tunnel_filter = filter;
}

bool reply_tunnel(struct request *request, const char *protocol, uv_file stream,
                  struct error *error)
{
    struct exchange *exchange = exchange_of(request);
    exchange->tunnel = stream;
    if (stream < 0)
        return false;
    if (!request_check_upgrade(request, protocol, error))
        return false;
    return reply_set(exchange, MHD_HTTP_SWITCHING_PROTOCOLS, "Upgrade", protocol,
                     MHD_create_response_for_upgrade(tunnel_run, exchange));
}

static bool streams_lines(const struct exchange *exchange)
{
    return exchange->stream_type && strcmp(exchange->stream_type, TYPE_JSON_LINES) == 0;
}

void exchange_fail(struct exchange *exchange, const struct error *error)
{
    json_t *problem = problem_create(error, exchange->request.failure_status);
    exchange->failure = error_code_name(error->code);
    if (!exchange->is_streaming) {
        unsigned status = (unsigned)member_number(problem, "status");
        reply_document(exchange, status, TYPE_PROBLEM, problem);
        if (exchange->response && *exchange->allowed)
            MHD_add_response_header(exchange->response, "Allow", exchange->allowed);
        if (exchange->response && status == MHD_HTTP_UNAUTHORIZED)
            MHD_add_response_header(exchange->response, "WWW-Authenticate", BEARER_CHALLENGE);
    } else if (streams_lines(exchange)) {
        reply_line(&exchange->request, json_pack("{so}", "error", problem));
    } else {
        exchange->is_cut_short = true;
        json_decref(problem);
    }
}

static bool caller_write(struct caller *caller, const void *data, size_t size)
{
    return reply_write(&exchange_of(caller)->request, data, size);
}

static int64_t caller_read(struct caller *caller, void *data, size_t size)
{
    return request_read(&exchange_of(caller)->request, data, size);
}

static bool caller_is_ready(struct caller *caller)
{
    enum { WAIT_MS = 100 };
    return byte_pipe_await_room(exchange_of(caller)->download, CALLER_PIECE_SIZE, WAIT_MS);
}

static bool caller_is_gone(struct caller *caller)
{
    struct exchange *exchange = exchange_of(caller);
    return (exchange->download && byte_pipe_is_closed(exchange->download)) ||
           host_socket_has_hung_up(exchange->socket);
}

static bool caller_progress(struct caller *caller, json_t *report)
{
    if (streams_lines(exchange_of(caller)))
        return reply_line(&exchange_of(caller)->request, json_pack("{so}", "progress", report));
    json_decref(report);
    return !caller_is_gone(caller);
}

static enum MHD_Result header_copy(void *headers, enum MHD_ValueKind kind, const char *name,
                                   const char *value)
{
    (void)kind;
    json_object_set_new(headers, name, text_from(value ? value : ""));
    return MHD_YES;
}

void exchange_init(struct exchange *exchange, const struct listener *listener,
                   struct MHD_Connection *connection, const char *method, const char *path)
{
    *exchange = (struct exchange){
        .request = {.caller = {caller_write, caller_progress, caller_is_gone, caller_is_ready,
                               caller_read},
                    .service = listener->server->service,
                    .server = listener->server},
        .listener = listener,
        .connection = connection,
        .method = method,
        .path = path,
        .start_time = uv_hrtime(),
        .socket =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
        .headers = json_object(),
        .memory.token = exchange->request.principal.name,
        .tunnel = -1,
    };
    MHD_get_connection_values(connection, MHD_HEADER_KIND, header_copy, exchange->headers);
}

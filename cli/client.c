#include "cli/client.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/local_http.h"
#include "common/text.h"
#include "host/socket.h"
#include "host/state_folder.h"

enum outcome { ANSWERED, NOT_SENT, BROKEN };

struct transfer {
    struct client *client;
    const struct call *call;
    struct error *error;
    bool has_failed;  /* `error` is set */
    const char *loss; /* how the connection was lost, if it was */
    long status;
    char *reply;
    size_t size, capacity;
};

bool client_open(struct client *client, struct error *error)
{
    const char *url = getenv("BERTH_URL");
    *client = (struct client){0};
    if (url && *url)
        return remote_init(&client->remote, url, getenv("BERTH_TOKEN"), getenv("BERTH_CA"), error);
    return host_state_folder(&client->folder, error);
}

struct client client_copy(const struct client *client)
{
    struct client copy = *client;
    copy.http = NULL;
    copy.retries = false;
    return copy;
}

void client_close(struct client *client)
{
    if (client->http)
        curl_easy_cleanup(client->http);
}

bool client_is_remote(const struct client *client)
{
    return client->remote.is_secure;
}

/* The text as part of a URL, for free(). */
static char *url_escape(const char *text)
{
    char *escaped = malloc(3 * strlen(text) + 1), *at = escaped;
    if (!escaped)
        return NULL;
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        if (byte < 0x80 && (isalnum(byte) || strchr("-._~", byte)))
            *at++ = *text;
        else
            at += snprintf(at, sizeof "%00", "%%%02X", byte);
    }
    *at = '\0';
    return escaped;
}

struct path client_path(const char *collection, const char *name, const char *action)
{
    struct path path;
    char *escaped = url_escape(name);
    snprintf(path.text, sizeof path.text, "/v1/%s/%.1000s%s%s", collection, escaped ?: "",
             action ? "/" : "", action ? action : "");
    free(escaped);
    return path;
}

static json_t *parameter_append(json_t *target, const char *key, json_t *value)
{
    char *dumped = json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY);
    char *escaped = url_escape(dumped ? dumped : json_string_value(value));
    const char *so_far = json_string_value(target);
    json_t *longer =
        json_sprintf("%s%c%s=%s", so_far, strchr(so_far, '?') ? '&' : '?', key, escaped ?: "");
    free(escaped);
    free(dumped);
    json_decref(target);
    return longer;
}

/* The path with its query, as a string. */
static json_t *target_of(const struct call *call)
{
    json_t *target = json_string(call->path.text), *query = call->query;
    for (void *at = json_object_iter(query); at; at = json_object_iter_next(query, at)) {
        json_t *value = json_object_iter_value(at);
        if (!json_is_array(value))
            target = parameter_append(target, json_object_iter_key(at), value);
        for (size_t i = 0; i < json_array_size(value); i++)
            target = parameter_append(target, json_object_iter_key(at), json_array_get(value, i));
    }
    return target;
}

bool client_take_problem(json_t *problem, struct error *error)
{
    return error_set(error, error_code_named(text_member(problem, "code", ""), ERR_BAD_REPLY), "%s",
                     text_member(problem, "detail", "the service's reply made no sense"));
}

static bool is_success(const struct transfer *transfer)
{
    return transfer->status / 100 == 2;
}

static bool body_take(struct transfer *transfer, const char *data, size_t size)
{
    const struct call *call = transfer->call;
    if (call->receive && is_success(transfer)) {
        transfer->has_failed = !call->receive(call->context, data, size, transfer->error);
        return !transfer->has_failed;
    }
    if (transfer->size + size > transfer->capacity) {
        transfer->capacity = 2 * (transfer->size + size);
        char *larger = realloc(transfer->reply, transfer->capacity);
        if (!larger)
            return false;
        transfer->reply = larger;
    }
    memcpy(transfer->reply + transfer->size, data, size);
    transfer->size += size;
    return true;
}

static bool on_local_data(void *context, long status, const char *data, size_t size)
{
    struct transfer *transfer = context;
    transfer->status = status;
    return body_take(transfer, data, size);
}

static json_t *request_text(const struct call *call)
{
    json_t *target = target_of(call);
    char *body = call->body ? json_dumps(call->body, JSON_COMPACT) : NULL;
    char key[100] = "", content[100] = "";
    if (call->idempotency_key)
        snprintf(key, sizeof key, "Idempotency-Key: %.80s\r\n", call->idempotency_key);
    if (body)
        snprintf(content, sizeof content,
                 "Content-Type: application/json\r\nContent-Length: %zu\r\n", strlen(body));
    json_t *request =
        json_sprintf("%s %s HTTP/1.1\r\nHost: localhost\r\nAccept: %s\r\n%s%s\r\n%s", call->method,
                     json_string_value(target), call->accept ?: "*/*", key, content, body ?: "");
    free(body);
    json_decref(target);
    return request;
}

static enum outcome local_perform(struct transfer *transfer)
{
    struct error cause;
    struct path socket = path_join(transfer->client->folder.text, BERTH_SOCKET_NAME);
    uv_file connection = host_channel_connect(socket.text, &cause);
    if (connection < 0) {
        transfer->loss = "it does not answer";
        return NOT_SENT;
    }
    json_t *request = request_text(transfer->call);
    struct local_reply reply = {on_local_data, transfer, 0};
    bool ok = request && local_http_exchange(connection, json_string_value(request),
                                             json_string_length(request), &reply);
    json_decref(request);
    file_close(connection);
    transfer->status = reply.status;
    transfer->loss = reply.status ? "its reply was cut off" : "it sent no reply";
    return ok ? ANSWERED : BROKEN;
}

static size_t on_data(char *data, size_t one, size_t size, void *context)
{
    (void)one;
    struct transfer *transfer = context;
    curl_easy_getinfo(transfer->client->http, CURLINFO_RESPONSE_CODE, &transfer->status);
    return body_take(transfer, data, size) ? size : 0;
}

static size_t on_room(char *data, size_t one, size_t size, void *context)
{
    (void)one;
    struct transfer *transfer = context;
    int64_t count = transfer->call->send(transfer->call->context, data, size, transfer->error);
    transfer->has_failed = count < 0;
    return count < 0 ? CURL_READFUNC_ABORT : (size_t)count;
}

static CURLcode libcurl_perform(struct transfer *transfer)
{
    const struct remote *remote = &transfer->client->remote;
    if (!transfer->client->http && !(transfer->client->http = curl_easy_init()))
        return CURLE_FAILED_INIT;
    uv_file folder = -1;
    if (!*remote->url &&
        (folder = file_open(transfer->client->folder.text, UV_FS_O_RDONLY, transfer->error)) < 0)
        return CURLE_COULDNT_CONNECT;
    const struct call *call = transfer->call;
    CURL *http = transfer->client->http;
    json_t *target = target_of(call);
    char *body = call->body ? json_dumps(call->body, JSON_COMPACT) : NULL;
    char accept[100];
    snprintf(accept, sizeof accept, "Accept: %s", call->accept ? call->accept : "*/*");
    struct curl_slist *headers = curl_slist_append(NULL, accept);
    if (call->idempotency_key) {
        char key[100];
        snprintf(key, sizeof key, "Idempotency-Key: %s", call->idempotency_key);
        headers = curl_slist_append(headers, key);
    }
    curl_easy_reset(http);
    if (body) {
        headers = curl_slist_append(headers, "Content-Type: application/json");
        curl_easy_setopt(http, CURLOPT_POSTFIELDS, body);
    } else if (call->send) {
        headers = curl_slist_append(headers, "Content-Type: application/octet-stream");
        curl_easy_setopt(http, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(http, CURLOPT_READFUNCTION, on_room);
        curl_easy_setopt(http, CURLOPT_READDATA, transfer);
    }
    if (*remote->url) {
        headers = curl_slist_append(headers, remote->authorization);
        remote_configure(remote, http);
    } else {
        curl_easy_setopt(http, CURLOPT_URL, "http://localhost/");
        curl_easy_setopt(http, CURLOPT_UNIX_SOCKET_PATH,
                         host_short_path(folder, BERTH_SOCKET_NAME).text);
    }
    curl_easy_setopt(http, CURLOPT_REQUEST_TARGET, json_string_value(target));
    curl_easy_setopt(http, CURLOPT_CUSTOMREQUEST, call->method);
    curl_easy_setopt(http, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(http, CURLOPT_PROXY, "");
    curl_easy_setopt(http, CURLOPT_FORBID_REUSE, 1L); /* so that no call is ever sent twice */
    curl_easy_setopt(http, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(http, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(http, CURLOPT_WRITEDATA, transfer);
    CURLcode result = curl_easy_perform(http);
    curl_easy_getinfo(http, CURLINFO_RESPONSE_CODE, &transfer->status);
    curl_slist_free_all(headers);
    free(body);
    json_decref(target);
    file_close(folder);
    return result;
}

/* Local calls skip libcurl, except for uploads, which must handle a reply that comes while they
 * send. */
static enum outcome transfer_perform(struct transfer *transfer)
{
    const struct client *client = transfer->client;
    if (!*client->remote.url && !transfer->call->send)
        return local_perform(transfer);
    CURLcode result = libcurl_perform(transfer);
    if (result == CURLE_OK)
        return ANSWERED;
    transfer->loss = curl_easy_strerror(result);
    if (!transfer->has_failed && !*client->folder.text)
        transfer->has_failed = remote_explain(&client->remote, result, transfer->error);
    return result == CURLE_COULDNT_CONNECT ? NOT_SENT : BROKEN;
}

static json_t *call_attempt(struct client *client, const struct call *call, struct error *error)
{
    struct transfer transfer = {.client = client, .call = call, .error = error};
    bool is_local = *client->folder.text;
    enum outcome outcome = NOT_SENT;
    /* A local daemon may end between being found and being called. */
    for (int attempt = 0; attempt <= is_local && outcome == NOT_SENT; attempt++) {
        if (!client_reach(client, error))
            return NULL;
        outcome = transfer_perform(&transfer);
    }
    json_t *reply = transfer.size ? json_loadb(transfer.reply, transfer.size, JSON_ALLOW_NUL, NULL)
                                  : json_null();
    free(transfer.reply);
    if (outcome == ANSWERED && reply && is_success(&transfer))
        return reply;
    if (outcome == ANSWERED)
        client_take_problem(reply, error);
    else if (!transfer.has_failed)
        error_set(error, ERR_NO_SERVICE,
                  "lost the connection to the service (%s); `berth ls` shows where things stand",
                  transfer.loss);
    json_decref(reply);
    return NULL;
}

json_t *client_call(struct client *client, const struct call *call, struct error *error)
{
    struct outage outage = {0};
    json_t *reply;
    client->only_connects |= client->retries;
    while (!(reply = call_attempt(client, call, error)) && client->retries &&
           client_await_service(client, &outage, error))
        continue;
    return reply;
}

bool call_discarding(struct client *client, const char *method, struct path path, json_t *query,
                     json_t *body, struct error *error)
{
    json_t *reply = client_call(client, &(struct call){method, path, query, .body = body}, error);
    json_decref(query);
    json_decref(body);
    json_decref(reply);
    return reply;
}

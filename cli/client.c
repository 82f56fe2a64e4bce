#include "cli/client.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "host/socket.h"
#include "host/state_folder.h"

struct transfer {
    struct client *client;
    const struct call *call;
    struct error *error;
    bool has_failed; /* `error` is set */
    char *reply;
    size_t size, capacity;
};

bool client_open(struct client *client, struct error *error)
{
    const char *url = getenv("BERTH_URL");
    *client = (struct client){0};
    if (url && *url
            ? !remote_init(&client->remote, url, getenv("BERTH_TOKEN"), getenv("BERTH_CA"), error)
            : !host_state_folder(&client->folder, error))
        return false;
    client->http = curl_easy_init();
    return client->http || error_set(error, ERR_OUT_OF_RESOURCES, "cannot start libcurl");
}

void client_close(struct client *client)
{
    curl_easy_cleanup(client->http);
}

bool client_is_remote(const struct client *client)
{
    return client->remote.is_secure;
}

struct path client_path(const char *collection, const char *name, const char *action)
{
    struct path path;
    char *escaped = curl_easy_escape(NULL, name, 0);
    snprintf(path.text, sizeof path.text, "/v1/%s/%.1000s%s%s", collection, escaped,
             action ? "/" : "", action ? action : "");
    curl_free(escaped);
    return path;
}

static json_t *parameter_append(json_t *target, const char *key, json_t *value)
{
    char *dumped = json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY);
    char *escaped = curl_easy_escape(NULL, dumped ? dumped : json_string_value(value), 0);
    const char *so_far = json_string_value(target);
    json_t *longer =
        json_sprintf("%s%c%s=%s", so_far, strchr(so_far, '?') ? '&' : '?', key, escaped);
    curl_free(escaped);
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

static bool is_success(CURL *http)
{
    long status = 0;
    curl_easy_getinfo(http, CURLINFO_RESPONSE_CODE, &status);
    return status / 100 == 2;
}

static size_t on_data(char *data, size_t one, size_t size, void *context)
{
    (void)one;
    struct transfer *transfer = context;
    const struct call *call = transfer->call;
    if (call->receive && is_success(transfer->client->http)) {
        transfer->has_failed = !call->receive(call->context, data, size, transfer->error);
        return transfer->has_failed ? 0 : size;
    }
    if (transfer->size + size > transfer->capacity) {
        transfer->capacity = 2 * (transfer->size + size);
        char *larger = realloc(transfer->reply, transfer->capacity);
        if (!larger)
            return 0;
        transfer->reply = larger;
    }
    memcpy(transfer->reply + transfer->size, data, size);
    transfer->size += size;
    return size;
}

static size_t on_room(char *data, size_t one, size_t size, void *context)
{
    (void)one;
    struct transfer *transfer = context;
    int64_t count = transfer->call->send(transfer->call->context, data, size, transfer->error);
    transfer->has_failed = count < 0;
    return count < 0 ? CURL_READFUNC_ABORT : (size_t)count;
}

static CURLcode transfer_perform(struct transfer *transfer)
{
    const struct remote *remote = &transfer->client->remote;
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
    curl_slist_free_all(headers);
    free(body);
    json_decref(target);
    file_close(folder);
    return result;
}

static json_t *call_attempt(struct client *client, const struct call *call, struct error *error)
{
    struct transfer transfer = {.client = client, .call = call, .error = error};
    bool is_local = *client->folder.text;
    CURLcode result = CURLE_COULDNT_CONNECT;
    /* A local daemon may end between being found and being called. */
    for (int attempt = 0; attempt <= is_local && result == CURLE_COULDNT_CONNECT; attempt++) {
        if (!client_reach(client, error))
            return NULL;
        result = transfer_perform(&transfer);
    }
    json_t *reply = transfer.size ? json_loadb(transfer.reply, transfer.size, JSON_ALLOW_NUL, NULL)
                                  : json_null();
    free(transfer.reply);
    if (result == CURLE_OK && reply && is_success(client->http))
        return reply;
    if (result == CURLE_OK)
        client_take_problem(reply, error);
    else if (!transfer.has_failed && (is_local || !remote_explain(&client->remote, result, error)))
        error_set(error, ERR_NO_SERVICE,
                  "lost the connection to the service (%s); `berth ls` shows where things stand",
                  curl_easy_strerror(result));
    json_decref(reply);
    return NULL;
}

json_t *client_call(struct client *client, const struct call *call, struct error *error)
{
    struct outage outage = {0};
    json_t *reply;
    client->only_finds |= client->is_patient;
    while (!(reply = call_attempt(client, call, error)) && client->is_patient &&
           client_await_service(client, &outage, error))
        continue;
    return reply;
}

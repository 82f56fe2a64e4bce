#include "daemon/images/container/registry.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

#include "common/base64.h"
#include "common/text.h"
#include "daemon/images/container/container.h"

#define DOCKER_HUB_HOST "registry-1.docker.io"
#define ACCEPT_MANIFESTS                                                                           \
    "Accept: application/vnd.oci.image.index.v1+json, "                                            \
    "application/vnd.oci.image.manifest.v1+json, "                                                 \
    "application/vnd.docker.distribution.manifest.list.v2+json, "                                  \
    "application/vnd.docker.distribution.manifest.v2+json"

enum { HTTP_CREATED = 201, HTTP_ACCEPTED = 202 };
enum { HTTP_UNAUTHORIZED = 401, HTTP_FORBIDDEN = 403, HTTP_NOT_FOUND = 404, HTTP_TOO_MANY = 429 };
enum { TOKEN_REPLY_LIMIT = 1 << 20, PARAMETER_SIZE = 1024, PUSH_REPLY_LIMIT = 1 << 16 };

const struct field credential_fields[] = {
    {"username", FIELD_TEXT, .max = 1024},
    {"password", FIELD_TEXT, .max = 32768},
    {"identity_token", FIELD_TEXT, .max = 32768},
    {0},
};

bool registry_open(struct registry *registry, const struct reference *reference, const char *mirror,
                   json_t *request, struct caller *caller, struct error *error)
{
    const char *host = reference->registry;
    *registry = (struct registry){
        .reference = reference,
        .credentials = mirror ? NULL : json_object_get(request, "credentials"),
        .options = {text_member(request, "proxy", NULL), text_member(request, "no_proxy", NULL),
                    caller, .needs_https = true},
    };
    if (mirror)
        snprintf(registry->url, sizeof registry->url, "%s", mirror);
    else
        snprintf(registry->url, sizeof registry->url, "https://%s",
                 strcmp(host, REFERENCE_DEFAULT_REGISTRY) ? host : DOCKER_HUB_HOST);
    for (size_t length = strlen(registry->url); length && registry->url[length - 1] == '/';)
        registry->url[--length] = '\0';
    registry->options.may_use_loopback = url_is_loopback(registry->url);
    registry->may_be_plain = !mirror && registry->options.may_use_loopback;
    return download_check_url(registry->url, &registry->options, error);
}

void registry_close(struct registry *registry)
{
    json_decref(registry->authorization);
}

/* Finds NAME=VALUE or NAME="VALUE" in a WWW-Authenticate header. The value is empty if it is not
 * there. */
static void parameter_find(const char *challenge, const char *name, char value[PARAMETER_SIZE])
{
    for (const char *at = challenge + strcspn(challenge, " "); *(at += strspn(at, " \t,"));) {
        size_t length = strcspn(at, "=, "), used = 0;
        bool is_wanted = length == strlen(name) && strncasecmp(at, name, length) == 0;
        at += length;
        at += *at == '=';
        bool is_quoted = *at == '"';
        for (at += is_quoted; *at && (is_quoted ? *at != '"' : *at != ','); at++) {
            at += is_quoted && *at == '\\' && at[1];
            if (used < PARAMETER_SIZE - 1)
                value[used++] = *at;
        }
        at += *at == '"';
        value[used] = '\0';
        if (is_wanted)
            return;
    }
    *value = '\0';
}

static json_t *basic_header(json_t *credentials)
{
    if (!json_object_get(credentials, "username"))
        return NULL;
    json_t *pair = json_sprintf("%s:%s", text_member(credentials, "username", ""),
                                text_member(credentials, "password", ""));
    char *encoded = base64_encode(json_string_value(pair), json_string_length(pair));
    json_t *header = encoded ? json_sprintf("Authorization: Basic %s", encoded) : NULL;
    free(encoded);
    json_decref(pair);
    return header;
}

/* Consumes `query`. */
static json_t *query_add(json_t *query, const char *name, const char *value)
{
    if (!*value)
        return query;
    char *escaped = curl_easy_escape(NULL, value, 0);
    const char *before = json_string_value(query);
    json_t *longer = json_sprintf("%s%s%s=%s", before, *before ? "&" : "", name, escaped);
    curl_free(escaped);
    json_decref(query);
    return longer;
}

static json_t *token_query(const struct registry *registry, const char *challenge)
{
    char service[PARAMETER_SIZE], scope[PARAMETER_SIZE];
    parameter_find(challenge, "service", service);
    parameter_find(challenge, "scope", scope);
    if (!*scope)
        snprintf(scope, sizeof scope, "repository:%s:%s", registry->reference->repository,
                 registry->is_pushing ? "pull,push" : "pull");
    json_t *query = query_add(json_string(""), "service", service);
    query = query_add(query, "scope", scope);
    const char *refresh_token = text_member(registry->credentials, "identity_token", NULL);
    if (!refresh_token)
        return query;
    query = query_add(query, "grant_type", "refresh_token");
    query = query_add(query, "client_id", "berth");
    return query_add(query, "refresh_token", refresh_token);
}

/* Refuses a token with a line break, which could inject other headers. */
static json_t *bearer_header(const char *reply, size_t size, struct error *error)
{
    json_t *document = json_loadb(reply, size, 0, NULL), *header = NULL;
    const char *token = text_member(document, "token", "");
    token = *token ? token : text_member(document, "access_token", "");
    if (*token && !strpbrk(token, "\r\n"))
        header = json_sprintf("Authorization: Bearer %s", token);
    else
        error_set(error, ERR_DOWNLOAD_FAILED, "its reply has no token");
    json_decref(document);
    return header;
}

static bool denial_explain(const struct registry *registry, struct error *error)
{
    return error_set(error, ERR_REGISTRY_DENIED,
                     registry->credentials
                         ? "%s refuses your credentials, or has no such repository"
                         : "there is no such repository, or it needs `docker login %s`",
                     registry->reference->registry);
}

static json_t *token_get(const struct registry *registry, const char *challenge,
                         struct error *error)
{
    char realm[PARAMETER_SIZE];
    parameter_find(challenge, "realm", realm);
    bool is_form = json_object_get(registry->credentials, "identity_token");
    json_t *query = token_query(registry, challenge);
    json_t *basic = is_form ? NULL : basic_header(registry->credentials), *header = NULL;
    json_t *url = is_form ? text_from(realm)
                          : json_sprintf("%s%c%s", realm, strchr(realm, '?') ? '&' : '?',
                                         json_string_value(query));
    struct download_reply reply = {0};
    struct download_options options = registry->options;
    options.authorization = json_string_value(basic);
    options.form = is_form ? json_string_value(query) : NULL;
    options.limit = TOKEN_REPLY_LIMIT;
    options.reply = &reply;
    size_t size;
    char *bytes = download_bytes(json_string_value(url) ?: "", &options, &size, error);
    if (bytes)
        header = bearer_header(bytes, size, error);
    if (reply.status == HTTP_UNAUTHORIZED || reply.status == HTTP_FORBIDDEN)
        denial_explain(registry, error);
    else if (!header)
        error_prefix(error, "the registry's token service");
    free(bytes);
    json_decref(url);
    json_decref(basic);
    json_decref(query);
    return header;
}

static bool log_in(struct registry *registry, const char *challenge, struct error *error)
{
    json_decref(registry->authorization);
    if (strncasecmp(challenge, "Bearer ", strlen("Bearer ")) == 0)
        return (registry->authorization = token_get(registry, challenge, error));
    registry->authorization = basic_header(registry->credentials);
    return registry->authorization || denial_explain(registry, error);
}

struct fetch {
    const char *route, *name;
    struct download_options options;
    uv_file file; /* or -1, to get the bytes */
    char *bytes;
    size_t size;
    const char *url; /* in place of the route and the name */
    struct download_reply reply;
};

static bool fetch_attempt(struct registry *registry, struct fetch *fetch, struct error *error)
{
    char own[sizeof registry->url + sizeof(struct reference) + PARAMETER_SIZE];
    snprintf(own, sizeof own, "%s/v2/%s/%s/%s", registry->url, registry->reference->repository,
             fetch->route, fetch->name);
    const char *url = fetch->url ?: own;
    struct download_options options = fetch->options;
    /* An upload may go on at another host, which must not get the credentials. */
    if (urls_share_origin(url, registry->url))
        options.authorization = json_string_value(registry->authorization);
    options.reply = &fetch->reply;
    fetch->reply = (struct download_reply){0};
    if (fetch->file >= 0)
        return download_file(url, fetch->file, NULL, &options, error);
    return (fetch->bytes = download_bytes(url, &options, &fetch->size, error));
}

static bool failure_explain(const struct registry *registry, const struct fetch *fetch,
                            struct error *error)
{
    long status = fetch->reply.status;
    if (fetch->reply.was_redirected)
        return error_prefix(error, "after a redirect");
    if (status == HTTP_UNAUTHORIZED || status == HTTP_FORBIDDEN)
        return denial_explain(registry, error);
    if (status == HTTP_NOT_FOUND)
        return error_set(error, ERR_UNKNOWN_IMAGE, "the registry has no %s%c%s",
                         registry->reference->repository, strchr(fetch->name, ':') ? '@' : ':',
                         fetch->name);
    if (status == HTTP_TOO_MANY)
        return error_set(error, ERR_DOWNLOAD_FAILED,
                         "the registry limits requests: wait, log in with `docker login`, or set "
                         "registry_mirrors");
    return false;
}

static bool fetch_run(struct registry *registry, struct fetch *fetch, struct error *error)
{
    struct download_reply *reply = &fetch->reply;
    bool ok = fetch_attempt(registry, fetch, error);
    if (!ok && registry->may_be_plain && reply->lacks_tls) {
        snprintf(registry->url, sizeof registry->url, "http://%s", registry->reference->registry);
        ok = fetch_attempt(registry, fetch, error);
    }
    registry->may_be_plain = false;
    /* A token may last only a minute, so one can run out before any request. A challenge after a
     * redirect is another server's, which must not get the credentials. */
    for (bool may_retry = true; !ok && may_retry && reply->status == HTTP_UNAUTHORIZED;) {
        if (reply->was_redirected || (fetch->url && !urls_share_origin(fetch->url, registry->url)))
            break;
        if (!log_in(registry, reply->challenge, error))
            return false;
        ok = fetch_attempt(registry, fetch, error);
        may_retry = reply->has_advanced;
    }
    return ok || failure_explain(registry, fetch, error);
}

char *registry_get_document(struct registry *registry, const char *name, bool is_manifest,
                            size_t *size, struct error *error)
{
    struct fetch fetch = {is_manifest ? "manifests" : "blobs", name, registry->options, .file = -1};
    fetch.options.accept = is_manifest ? ACCEPT_MANIFESTS : NULL;
    fetch.options.limit = CONTAINER_DOCUMENT_LIMIT;
    fetch_run(registry, &fetch, error);
    *size = fetch.size;
    return fetch.bytes;
}

bool registry_get_blob(struct registry *registry, const char *digest, uint64_t size, uv_file file,
                       const char *message, struct error *error)
{
    struct fetch fetch = {"blobs", digest, registry->options, .file = file};
    fetch.options.limit = size;
    fetch.options.message = message;
    return fetch_run(registry, &fetch, error);
}

char *registry_get_bytes(struct registry *registry, const char *digest, size_t limit, size_t *size,
                         struct error *error)
{
    struct fetch fetch = {"blobs", digest, registry->options, .file = -1};
    fetch.options.limit = limit;
    fetch_run(registry, &fetch, error);
    *size = fetch.size;
    return fetch.bytes;
}

static struct fetch push_request(const struct registry *registry, const char *method,
                                 const char *route, const char *name)
{
    struct fetch fetch = {route, name, registry->options, .file = -1};
    fetch.options.method = method;
    fetch.options.content_type = "Content-Type: application/octet-stream";
    fetch.options.limit = PUSH_REPLY_LIMIT;
    return fetch;
}

static bool push_run(struct registry *registry, struct fetch *fetch, long wanted_status,
                     struct error *error)
{
    bool ok = fetch_run(registry, fetch, error);
    free(fetch->bytes);
    if (!ok)
        return false;
    return fetch->reply.status == wanted_status ||
           error_set(error, ERR_DOWNLOAD_FAILED, "the registry answers a %s with the status %ld",
                     fetch->options.method, fetch->reply.status);
}

/* Asks for a cross-repository mount. A registry that declines opens an ordinary upload instead,
 * which is left to expire. */
static bool blob_mount(struct registry *registry, const char *digest, const char *mount_from)
{
    char name[PARAMETER_SIZE];
    snprintf(name, sizeof name, "uploads/?mount=%s&from=%s", digest, mount_from);
    struct fetch fetch = push_request(registry, "POST", "blobs", name);
    struct error refusal; /* the blob is then sent */
    return push_run(registry, &fetch, HTTP_CREATED, &refusal);
}

bool registry_find_blob(struct registry *registry, const char *digest, const char *mount_from,
                        bool *exists, struct error *error)
{
    struct fetch fetch = push_request(registry, "HEAD", "blobs", digest);
    *exists = fetch_run(registry, &fetch, error);
    free(fetch.bytes);
    if (*exists || fetch.reply.status != HTTP_NOT_FOUND)
        return *exists;
    *exists = mount_from && blob_mount(registry, digest, mount_from);
    return true;
}

bool registry_put_blob(struct registry *registry, const char *digest, const void *bytes,
                       size_t size, struct error *error)
{
    struct fetch begin = push_request(registry, "POST", "blobs", "uploads/");
    if (!push_run(registry, &begin, HTTP_ACCEPTED, error))
        return false;
    const char *location = begin.reply.location;
    if (!*location)
        return error_set(error, ERR_DOWNLOAD_FAILED, "the registry names no place for the upload");
    char url[sizeof begin.reply.location + PARAMETER_SIZE];
    snprintf(url, sizeof url, "%s%cdigest=%s", location, strchr(location, '?') ? '&' : '?', digest);
    struct fetch put = push_request(registry, "PUT", "blobs", digest);
    put.url = url;
    put.options.body = bytes;
    put.options.body_size = size;
    return push_run(registry, &put, HTTP_CREATED, error);
}

bool registry_put_manifest(struct registry *registry, const char *text, struct error *error)
{
    struct fetch put = push_request(registry, "PUT", "manifests", registry->reference->tag);
    put.options.content_type = "Content-Type: " REGISTRY_TYPE_MANIFEST;
    put.options.body = text;
    put.options.body_size = strlen(text);
    return push_run(registry, &put, HTTP_CREATED, error);
}

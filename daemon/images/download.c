#include "daemon/images/download.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/version.h"
#include "host/descriptor.h"
#include "host/disk.h"

enum {
    MAX_VERSION = 256,
    MAX_ATTEMPTS = 20,
    TIMEOUT_S = 60,
    REPORT_INTERVAL_NS = 200000000,
    HTTP_PARTIAL = 206,
    HTTP_BAD_RANGE = 416,
};

struct transfer {
    CURL *curl;
    const struct download_options *options;
    struct error *error;
    bool has_error, has_begun;
    bool was_secure; /* a request of this attempt has used HTTPS */
    char reason[CURL_ERROR_SIZE];

    uv_file file;
    const char *version_path;
    uint64_t start, size, reported;
    char *text;
};

static int on_progress(void *context, curl_off_t total, curl_off_t done, curl_off_t upload_total,
                       curl_off_t uploaded)
{
    (void)upload_total, (void)uploaded;
    struct transfer *transfer = context;
    struct caller *caller = transfer->options->caller;
    if (!transfer->has_begun || uv_hrtime() - transfer->reported < REPORT_INTERVAL_NS)
        return caller->is_gone(caller);
    transfer->reported = uv_hrtime();
    json_t *report = json_pack("{ss sI}", "message", transfer->options->message ?: "Downloading",
                               "done", (json_int_t)transfer->start + done);
    if (total > 0)
        json_object_set_new(report, "total", json_integer((json_int_t)transfer->start + total));
    return !caller->progress(caller, report);
}

bool url_is_loopback(const char *url)
{
    CURLU *parts = curl_url();
    char *host = NULL;
    if (curl_url_set(parts, CURLUPART_URL, url, 0) == CURLUE_OK)
        curl_url_get(parts, CURLUPART_HOST, &host, 0);
    uint8_t ipv4[4];
    bool is_loopback = host && (!strcasecmp(host, "localhost") || !strcmp(host, "[::1]") ||
                                (uv_inet_pton(AF_INET, host, ipv4) == 0 && ipv4[0] == 127));
    curl_free(host);
    curl_url_cleanup(parts);
    return is_loopback;
}

struct path url_beside(const char *url, const char *name)
{
    struct path beside = path_of(url);
    beside.text[strcspn(beside.text, "?#")] = '\0';
    char *slash = strrchr(beside.text, '/'), *escaped = curl_easy_escape(NULL, name, 0);
    if (slash)
        *slash = '\0';
    for (char *at = escaped; at && (at = strstr(at, "%2F"));) {
        *at++ = '/';
        memmove(at, at + 2, strlen(at + 2) + 1);
    }
    beside = escaped ? path_join(beside.text, escaped) : path_of("");
    curl_free(escaped);
    return beside;
}

struct path url_unescape(const char *text)
{
    char *plain = curl_easy_unescape(NULL, text, 0, NULL);
    struct path path = path_of(plain ?: "");
    curl_free(plain);
    return path;
}

/* For json_decref(), or NULL. */
static json_t *origin_of(const char *url)
{
    CURLU *parts = curl_url();
    char *scheme = NULL, *host = NULL, *port = NULL;
    bool ok = !curl_url_set(parts, CURLUPART_URL, url, 0) &&
              !curl_url_get(parts, CURLUPART_SCHEME, &scheme, 0) &&
              !curl_url_get(parts, CURLUPART_HOST, &host, 0) &&
              !curl_url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT);
    json_t *origin = ok ? json_pack("[sss]", scheme, host, port) : NULL;
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parts);
    return origin;
}

bool urls_share_origin(const char *one, const char *other)
{
    json_t *first = origin_of(one), *second = origin_of(other);
    bool is_same = json_equal(first, second);
    json_decref(first);
    json_decref(second);
    return is_same;
}

static bool url_is_secure(const char *url)
{
    return strncasecmp(url, "https:", strlen("https:")) == 0;
}

bool download_check_url(const char *url, const struct download_options *options,
                        struct error *error)
{
    if (!options->needs_https || url_is_secure(url) ||
        (options->may_use_loopback && url_is_loopback(url)))
        return true;
    return error_set(error, ERR_DOWNLOAD_FAILED,
                     "%.*s is not HTTPS, and plain HTTP is for a registry on the loopback only",
                     (int)strcspn(url, "?"), url);
}

/* Runs before each request, so also after each redirect. */
static int on_request(void *context, char *remote, char *local, int remote_port, int local_port)
{
    (void)remote, (void)local, (void)remote_port, (void)local_port;
    struct transfer *transfer = context;
    char *url = NULL;
    curl_easy_getinfo(transfer->curl, CURLINFO_EFFECTIVE_URL, &url);
    bool is_secure = url && url_is_secure(url);
    if (!download_check_url(url ?: "", transfer->options, transfer->error)) {
        transfer->has_error = true;
        return CURL_PREREQFUNC_ABORT;
    }
    if (transfer->was_secure && !is_secure) {
        transfer->has_error = true;
        error_set(transfer->error, ERR_DOWNLOAD_FAILED,
                  "the server redirects from HTTPS to plain HTTP, where anybody on the way could "
                  "change the file");
        return CURL_PREREQFUNC_ABORT;
    }
    transfer->was_secure = is_secure;
    return CURL_PREREQFUNC_OK;
}

static long response_code(const struct transfer *transfer)
{
    long code = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

/* A registry on the loopback is reached directly, but may redirect to a host that is not. */
static void proxy_exceptions_set(CURL *curl, const struct download_options *options)
{
    const char *given = options->no_proxy ?: getenv("no_proxy") ?: getenv("NO_PROXY") ?: "";
    bool adds_loopback = options->may_use_loopback && strcmp(given, "*") != 0;
    json_t *list = json_sprintf("%s%s", adds_loopback ? "localhost,127.0.0.0/8,::1," : "", given);
    curl_easy_setopt(curl, CURLOPT_NOPROXY, json_string_value(list));
    json_decref(list);
}

static void method_set(CURL *curl, const struct download_options *options)
{
    if (!strcmp(options->method, "HEAD")) {
        curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
        return;
    }
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 0L);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, options->method);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)options->body_size);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, options->body ?: "");
}

static bool transfer_open(struct transfer *transfer, const char *url, curl_write_callback write)
{
    const struct download_options *options = transfer->options;
    if (!download_check_url(url, options, transfer->error))
        return false;
    CURL *curl = transfer->curl = curl_easy_init();
    if (!curl)
        return error_set(transfer->error, ERR_OUT_OF_MEMORY, "out of memory");
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_SSL_OPTIONS,
                     (long)CURLSSLOPT_NATIVE_CA); /* Windows' store too */
    if (getenv("SSL_CERT_FILE"))
        curl_easy_setopt(curl, CURLOPT_CAINFO, getenv("SSL_CERT_FILE"));
    if (getenv("SSL_CERT_DIR"))
        curl_easy_setopt(curl, CURLOPT_CAPATH, getenv("SSL_CERT_DIR"));
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, (long)!options->form);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_PREREQFUNCTION, on_request);
    curl_easy_setopt(curl, CURLOPT_PREREQDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "berth/" BERTH_VERSION);
    curl_easy_setopt(curl, CURLOPT_PROXY, options->proxy);
    proxy_exceptions_set(curl, options);
    if (options->form)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, options->form);
    if (options->method)
        method_set(curl, options);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->reason);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, write);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    return true;
}

/* libcurl keeps an Authorization header from any other host, port or scheme that it is led to. */
static CURLcode transfer_perform(struct transfer *transfer, const char *condition)
{
    const char *lines[] = {transfer->options->authorization, transfer->options->accept,
                           transfer->options->content_type, condition};
    struct curl_slist *headers = NULL;
    for (size_t i = 0; i < sizeof lines / sizeof *lines; i++)
        if (lines[i])
            headers = curl_slist_append(headers, lines[i]);
    curl_easy_setopt(transfer->curl, CURLOPT_HTTPHEADER, headers);
    CURLcode result = curl_easy_perform(transfer->curl);
    curl_slist_free_all(headers);
    return result;
}

static void location_note(CURL *curl, struct download_reply *reply)
{
    struct curl_header *header;
    char *base = NULL, *whole = NULL;
    if (curl_easy_header(curl, "Location", 0, CURLH_HEADER, -1, &header) != CURLHE_OK)
        return;
    curl_easy_getinfo(curl, CURLINFO_EFFECTIVE_URL, &base);
    CURLU *url = curl_url();
    if (!curl_url_set(url, CURLUPART_URL, base, 0) &&
        !curl_url_set(url, CURLUPART_URL, header->value, 0) &&
        !curl_url_get(url, CURLUPART_URL, &whole, 0) && strlen(whole) < sizeof reply->location)
        memcpy(reply->location, whole, strlen(whole) + 1);
    curl_free(whole);
    curl_url_cleanup(url);
}

static void reply_note(const struct transfer *transfer, CURLcode result,
                       struct download_reply *reply)
{
    long redirects = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_REDIRECT_COUNT, &redirects);
    reply->status = response_code(transfer);
    reply->lacks_tls = result == CURLE_SSL_CONNECT_ERROR;
    reply->was_redirected = redirects > 0;
    location_note(transfer->curl, reply);
    /* Of several challenges, a token is preferred. */
    struct curl_header *header;
    for (size_t i = 0; curl_easy_header(transfer->curl, "WWW-Authenticate", i, CURLH_HEADER, -1,
                                        &header) == CURLHE_OK;
         i++)
        if (i == 0 || strncasecmp(header->value, "Bearer ", strlen("Bearer ")) == 0)
            snprintf(reply->challenge, sizeof reply->challenge, "%s", header->value);
}

static bool transfer_close(struct transfer *transfer, CURLcode result)
{
    if (transfer->options->reply)
        reply_note(transfer, result, transfer->options->reply);
    if (result != CURLE_OK && !transfer->has_error)
        error_set(transfer->error, ERR_DOWNLOAD_FAILED, "%s",
                  *transfer->reason ? transfer->reason : curl_easy_strerror(result));
    curl_easy_cleanup(transfer->curl);
    return result == CURLE_OK;
}

static bool limit_check(const struct transfer *transfer, size_t more)
{
    uint64_t limit = transfer->options->limit;
    return !limit || transfer->size + more <= limit ||
           error_set(transfer->error, ERR_DOWNLOAD_FAILED, "it has over %llu bytes",
                     (unsigned long long)limit);
}

static size_t on_bytes(char *data, size_t one, size_t size, void *context)
{
    (void)one;
    struct transfer *transfer = context;
    if ((transfer->has_error = !limit_check(transfer, size)))
        return 0;
    memcpy(transfer->text + transfer->size, data, size);
    transfer->size += size;
    return size;
}

char *download_bytes(const char *url, const struct download_options *options, size_t *size,
                     struct error *error)
{
    struct transfer transfer = {
        .options = options, .error = error, .text = calloc(1, options->limit + 1)};
    bool ok = transfer.text || error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    ok = ok && transfer_open(&transfer, url, on_bytes);
    ok = ok && transfer_close(&transfer, transfer_perform(&transfer, NULL));
    *size = transfer.size;
    if (ok)
        return transfer.text;
    free(transfer.text);
    return NULL;
}

/* If-Range takes only a strong ETag or a date. */
static const char *version_of(CURL *curl)
{
    struct curl_header *header;
    if (curl_easy_header(curl, "ETag", 0, CURLH_HEADER, -1, &header) == CURLHE_OK &&
        header->value[0] == '"')
        return header->value;
    if (curl_easy_header(curl, "Last-Modified", 0, CURLH_HEADER, -1, &header) == CURLHE_OK)
        return header->value;
    return "";
}

/* A server answers with the whole file if that has changed, or if it knows no ranges. */
static bool body_begin(struct transfer *transfer)
{
    transfer->has_begun = true;
    if (response_code(transfer) == HTTP_PARTIAL)
        return true;
    transfer->start = transfer->size = 0;
    const char *version = version_of(transfer->curl);
    if (!file_check(host_disk_resize(transfer->file, 0), "empty", "the earlier download",
                    transfer->error))
        return false;
    return !transfer->version_path ||
           file_replace(transfer->version_path, version, strlen(version), transfer->error);
}

static size_t on_body(char *data, size_t one, size_t size, void *context)
{
    (void)one;
    struct transfer *transfer = context;
    transfer->has_error =
        (!transfer->has_begun && !body_begin(transfer)) || !limit_check(transfer, size) ||
        !descriptor_write(transfer->file, data, size, transfer->size, "the file", transfer->error);
    transfer->size += size;
    return transfer->has_error ? 0 : size;
}

/* Returns NULL if there is none on record, and the download then starts again. */
static char *version_load(const char *path, size_t *length)
{
    if (!path || !file_exists(path))
        return NULL;
    struct error error;
    char *version = file_load(path, MAX_VERSION, length, &error);
    if (!version)
        error_log(&error, "cannot resume a download");
    return version;
}

static CURLcode attempt(struct transfer *transfer)
{
    char range[32], condition[MAX_VERSION + 16];
    size_t length = 0;
    char *version = version_load(transfer->version_path, &length);
    bool has_version = version && length > 0;
    bool resumes = transfer->size > 0 && (has_version || !transfer->version_path);
    snprintf(range, sizeof range, "%llu-", (unsigned long long)transfer->size);
    snprintf(condition, sizeof condition, "If-Range: %s", has_version ? version : "");
    free(version);
    curl_easy_setopt(transfer->curl, CURLOPT_RANGE, resumes ? range : NULL);
    transfer->start = transfer->size;
    transfer->has_begun = transfer->was_secure = false;
    return transfer_perform(transfer, resumes && has_version ? condition : NULL);
}

bool download_file(const char *url, uv_file file, const char *version_path,
                   const struct download_options *options, struct error *error)
{
    struct transfer transfer = {
        .options = options, .error = error, .file = file, .version_path = version_path};
    if (!descriptor_size(file, &transfer.size, "the file", error) ||
        !transfer_open(&transfer, url, on_body))
        return false;
    /* Try again for as long as each attempt gets further. */
    CURLcode result = CURLE_OK;
    for (unsigned count = 0; count < MAX_ATTEMPTS; count++) {
        uint64_t before = transfer.size;
        result = attempt(&transfer);
        if (options->reply && transfer.size > before)
            options->reply->has_advanced = true;
        if (response_code(&transfer) == HTTP_BAD_RANGE && before > 0)
            transfer.size = 0;
        else if (result == CURLE_OK || result == CURLE_ABORTED_BY_CALLBACK || transfer.has_error ||
                 transfer.size <= before)
            break;
    }
    if (result == CURLE_OK && !transfer.has_begun && !body_begin(&transfer)) {
        transfer.has_error = true;
        result = CURLE_WRITE_ERROR;
    }
    return transfer_close(&transfer, result);
}

/* A registry's credentials, where Docker keeps them. The client looks them up, since the service
 * may run as another user or on another host. */
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "common/base64.h"
#include "common/reference.h"
#include "common/text.h"

#define DOCKER_HUB_SERVER "https://index.docker.io/v1/"

enum { CONFIGURATION_LIMIT = 4 << 20, REPLY_LIMIT = 64 << 10 };

struct helper {
    uv_process_t process;
    uv_pipe_t input, output;
    int64_t status;
    size_t size;
    char reply[REPLY_LIMIT];
};

static void on_ended(uv_process_t *process, int64_t status, int signal)
{
    ((struct helper *)process->data)->status = status | signal;
    uv_close((uv_handle_t *)process, NULL);
}

static void on_allocate(uv_handle_t *pipe, size_t suggested, uv_buf_t *buffer)
{
    (void)suggested;
    struct helper *helper = pipe->data;
    *buffer = uv_buf_init(helper->reply + helper->size, (unsigned)(REPLY_LIMIT - 1 - helper->size));
}

static void on_read(uv_stream_t *pipe, ssize_t size, const uv_buf_t *buffer)
{
    (void)buffer;
    if (size < 0)
        uv_close((uv_handle_t *)pipe, NULL);
    else
        ((struct helper *)pipe->data)->size += (size_t)size;
}

static void on_written(uv_write_t *write, int status)
{
    (void)status; /* the program's own status tells */
    uv_close((uv_handle_t *)write->handle, NULL);
}

/* Windows would also look for the program in the working folder, which may be a stranger's. */
static bool helper_run(struct helper *helper, char *program, const char *server, const char *folder,
                       struct error *error)
{
    uv_loop_t loop;
    if (!file_check(uv_loop_init(&loop), "run", program, error))
        return false;
    uv_pipe_init(&loop, &helper->input, false);
    uv_pipe_init(&loop, &helper->output, false);
    helper->process.data = helper->output.data = helper;
    uv_stdio_container_t streams[] = {
        {UV_CREATE_PIPE | UV_READABLE_PIPE, {(uv_stream_t *)&helper->input}},
        {UV_CREATE_PIPE | UV_WRITABLE_PIPE, {(uv_stream_t *)&helper->output}},
        {UV_INHERIT_FD, .data.fd = 2},
    };
    uv_process_options_t options = {
        on_ended,      program,          (char *[]){program, "get", NULL},
        .cwd = folder, .stdio_count = 3, .stdio = streams};
    bool ok = file_check(uv_spawn(&loop, &helper->process, &options), "run", program, error);
    uv_write_t write;
    uv_buf_t line = uv_buf_init((char *)server, (unsigned)strlen(server));
    if (!ok || uv_write(&write, (uv_stream_t *)&helper->input, &line, 1, on_written) != 0)
        uv_close((uv_handle_t *)&helper->input, NULL);
    if (!ok || uv_read_start((uv_stream_t *)&helper->output, on_allocate, on_read) != 0)
        uv_close((uv_handle_t *)&helper->output, NULL);
    if (!ok)
        uv_close((uv_handle_t *)&helper->process, NULL);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
    return ok;
}

/* These return JSON null if there are no credentials, and NULL on failure. */

static json_t *helper_ask(const char *name, const char *server, const char *folder,
                          struct error *error)
{
    struct helper helper = {0};
    char program[128];
    snprintf(program, sizeof program, "docker-credential-%s", name);
    if (!helper_run(&helper, program, server, folder, error))
        return NULL;
    if (helper.status && strstr(helper.reply, "credentials not found"))
        return json_null();
    json_t *reply = helper.status ? NULL : json_loadb(helper.reply, helper.size, 0, NULL);
    const char *user = text_member(reply, "Username", ""),
               *secret = text_member(reply, "Secret", "");
    json_t *credentials = NULL;
    if (!reply)
        error_set(error, ERR_REGISTRY_DENIED, "%s failed: %.200s", program,
                  helper.status ? strtok(helper.reply, "\r\n") ?: "" : "its answer is not JSON");
    else if (!*secret)
        credentials = json_null();
    else if (!strcmp(user, "<token>"))
        credentials = json_pack("{ss}", "identity_token", secret);
    else
        credentials = json_pack("{ss ss}", "username", user, "password", secret);
    json_decref(reply);
    return credentials;
}

static json_t *entry_read(json_t *entry, struct error *error)
{
    if (*text_member(entry, "identitytoken", ""))
        return json_pack("{sO}", "identity_token", json_object_get(entry, "identitytoken"));
    if (*text_member(entry, "password", ""))
        return json_pack("{ss ss}", "username", text_member(entry, "username", ""), "password",
                         text_member(entry, "password", ""));
    const char *encoded = text_member(entry, "auth", "");
    if (!*encoded)
        return json_null();
    char *pair = calloc(1, strlen(encoded) + 1), *colon;
    json_t *credentials = NULL;
    if (pair && base64_decode(encoded, pair, &(size_t){0}) && (colon = strchr(pair, ':')))
        credentials =
            json_pack("{ss% ss}", "username", pair, (size_t)(colon - pair), "password", colon + 1);
    free(pair);
    if (!credentials)
        error_set(error, ERR_REGISTRY_DENIED, "its \"auth\" is not USER:PASSWORD in base64");
    return credentials;
}

/* A key may be a URL, as Docker Hub's is. */
static json_t *entry_find(json_t *entries, const char *registry)
{
    bool is_hub = !strcmp(registry, REFERENCE_DEFAULT_REGISTRY);
    for (void *at = json_object_iter(entries); at; at = json_object_iter_next(entries, at)) {
        const char *key = json_object_iter_key(at), *scheme = strstr(key, "://");
        struct path host = path_of(scheme ? scheme + 3 : key);
        host.text[strcspn(host.text, "/")] = '\0';
        if (!strcasecmp(host.text, registry) || (is_hub && !strcmp(host.text, "index.docker.io")))
            return json_object_iter_value(at);
    }
    return NULL;
}

static json_t *credentials_read(const char *path, const char *registry, struct error *error)
{
    char *text = file_load_text(path, CONFIGURATION_LIMIT, error);
    if (!text)
        return NULL;
    json_error_t fault;
    json_t *configuration = *text ? json_loads(text, 0, &fault) : json_object();
    free(text);
    if (!configuration) {
        error_set(error, ERR_MALFORMED_JSON, "line %d is not JSON", fault.line);
        return NULL;
    }
    const char *helper =
        json_string_value(entry_find(json_object_get(configuration, "credHelpers"), registry))
            ?: text_member(configuration, "credsStore", "");
    const char *server =
        strcmp(registry, REFERENCE_DEFAULT_REGISTRY) ? registry : DOCKER_HUB_SERVER;
    json_t *found =
        *helper ? helper_ask(helper, server, path_parent(path).text, error) : json_null();
    if (json_is_null(found))
        found = entry_read(entry_find(json_object_get(configuration, "auths"), registry), error);
    json_decref(configuration);
    return found;
}

json_t *credentials_find(const char *registry)
{
    struct path folder = path_of(getenv("DOCKER_CONFIG") ?: "");
    if (!*folder.text && uv_os_homedir(folder.text, &(size_t){sizeof folder.text}) == 0)
        folder = path_join(folder.text, ".docker");
    struct path path = path_absolute(path_join(folder.text, "config.json").text);
    struct error error;
    json_t *credentials =
        file_exists(path.text) ? credentials_read(path.text, registry, &error) : json_null();
    /* A public image needs none. */
    if (!credentials) {
        error_prefix(&error, "pulling without the credentials of %s", path.text);
        print_warning(error.message);
    }
    return json_is_object(credentials) ? credentials : NULL;
}

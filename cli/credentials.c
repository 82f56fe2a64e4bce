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
    int64_t status;
    size_t size;
    char reply[REPLY_LIMIT];
};

static void on_ended(uv_process_t *process, int64_t status, int signal)
{
    ((struct helper *)process->data)->status = status | signal;
    uv_close((uv_handle_t *)process, NULL);
}

/* The pipe is filled first, so a program that does not read it cannot cause a SIGPIPE. */
static uv_file input_make(const char *text, struct error *error)
{
    uv_file ends[2];
    if (!file_check(uv_pipe(ends, 0, 0), "make", "a pipe", error))
        return -1;
    bool ok = file_check(file_write(ends[1], text, strlen(text)), "write to", "a pipe", error);
    file_close(ends[1]);
    if (!ok)
        file_close(ends[0]);
    return ok ? ends[0] : -1;
}

/* Windows would also look for the program in the working folder, which may be a stranger's. */
static bool helper_run(struct helper *helper, char *program, uv_file input, const char *folder,
                       struct error *error)
{
    uv_loop_t loop;
    uv_file output[2];
    if (!file_check(uv_loop_init(&loop), "run", program, error))
        return false;
    if (!file_check(uv_pipe(output, 0, 0), "make", "a pipe", error)) {
        uv_loop_close(&loop);
        return false;
    }
    helper->process.data = helper;
    uv_stdio_container_t streams[] = {{UV_INHERIT_FD, .data.fd = input},
                                      {UV_INHERIT_FD, .data.fd = output[1]},
                                      {UV_INHERIT_FD, .data.fd = 2}};
    uv_process_options_t options = {
        on_ended,      program,          (char *[]){program, "get", NULL},
        .cwd = folder, .stdio_count = 3, .stdio = streams};
    bool ok = file_check(uv_spawn(&loop, &helper->process, &options), "run", program, error);
    if (!ok)
        uv_close((uv_handle_t *)&helper->process, NULL);
    file_close(output[1]);
    for (int64_t count; helper->size < REPLY_LIMIT - 1; helper->size += (size_t)count) {
        count =
            file_read(output[0], helper->reply + helper->size, REPLY_LIMIT - 1 - helper->size, -1);
        if (count <= 0)
            break;
    }
    file_close(output[0]);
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
    uv_file input = input_make(server, error);
    bool has_run = input >= 0 && helper_run(&helper, program, input, folder, error);
    file_close(input);
    if (!has_run)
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

static const char *server_name(const char *registry)
{
    return strcmp(registry, REFERENCE_DEFAULT_REGISTRY) ? registry : DOCKER_HUB_SERVER;
}

/* The exact key comes first. Others may be URLs, as Docker Hub's is. */
static json_t *entry_find(json_t *entries, const char *registry)
{
    bool is_hub = !strcmp(registry, REFERENCE_DEFAULT_REGISTRY);
    if (json_object_get(entries, server_name(registry)))
        return json_object_get(entries, server_name(registry));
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
    json_t *configuration =
        text[strspn(text, " \t\r\n")] ? json_loads(text, 0, &fault) : json_object();
    free(text);
    if (!configuration) {
        error_set(error, ERR_MALFORMED_JSON, "line %d is not JSON", fault.line);
        return NULL;
    }
    const char *helper =
        json_string_value(entry_find(json_object_get(configuration, "credHelpers"), registry))
            ?: text_member(configuration, "credsStore", "");
    json_t *found = *helper
                        ? helper_ask(helper, server_name(registry), path_parent(path).text, error)
                        : json_null();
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
        error_prefix(&error, "going on without the credentials of %s", path.text);
        print_warning(error.message);
    }
    return json_is_object(credentials) ? credentials : NULL;
}

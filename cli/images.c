#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/artifacts.h"
#include "cli/command.h"
#include "cli/transfer.h"
#include "common/members.h"
#include "common/reference.h"
#include "common/text.h"

bool image_create(struct invocation *invocation, const char *name, const char *field,
                  json_t *source, struct error *error)
{
    if (!source)
        return false;
    json_object_set_new(invocation->options, "name", text_from(name));
    json_object_set_new(invocation->options, field, source);
    struct call call = {"POST", path_of("/v1/images"), .body = invocation->options};
    json_t *image = client_call_with_progress(invocation->client, &call, error);
    print_warnings(image);
    return invocation_finish(invocation, image);
}

struct path image_name_of(const char *text)
{
    struct reference reference;
    bool is_reference =
        reference_is_explicit(text) && reference_parse(text, &reference, &(struct error){0});
    return path_of(is_reference ? reference.image_name : text);
}

json_t *image_get(struct client *client, const char *name, struct error *error)
{
    return client_call(client, &(struct call){"GET", .path = client_path("images", name, NULL)},
                       error);
}

/* The last part of a URL without its ending, made fit to be a name. */
static struct path name_from(const char *reference)
{
    enum { NAME_LENGTH = 63 };
    struct path name = path_of(reference);
    if (!strstr(reference, "://"))
        return name;
    name.text[strcspn(name.text, "?#")] = '\0';
    name = path_of(path_leaf(name.text));
    char *ending = strrchr(name.text, '.');
    if (ending && (!strcmp(ending, ".xz") || !strcmp(ending, ".gz") || !strcmp(ending, ".zst") ||
                   !strcmp(ending, ".zip"))) {
        *ending = '\0';
        ending = strrchr(name.text, '.');
    }
    if (ending && isalpha((unsigned char)ending[1]))
        *ending = '\0';
    name.text[NAME_LENGTH] = '\0';
    for (char *at = name.text; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("._", *at))
            *at = '-';
    return name;
}

/* The service may have been started under another environment than this command. */
static void variable_pass(json_t *request, const char *field, const char *name, const char *other)
{
    const char *value = getenv(name) ? getenv(name) : getenv(other);
    if (value)
        json_object_set_new(request, field, text_from(value));
}

void proxy_pass(const struct client *client, json_t *request, bool is_https)
{
    if (client_is_remote(client))
        return;
    if (is_https)
        variable_pass(request, "proxy", "https_proxy", "HTTPS_PROXY");
    else
        variable_pass(request, "proxy", "http_proxy", "HTTP_PROXY");
    variable_pass(request, "no_proxy", "no_proxy", "NO_PROXY");
}

static bool container_pull(struct invocation *invocation, struct error *error)
{
    struct reference reference;
    if (!reference_parse(invocation->operands[0], &reference, error))
        return false;
    json_object_set_new(invocation->options, "credentials", credentials_find(reference.registry));
    return image_create(invocation, invocation->operands[1] ?: reference.image_name, "reference",
                        json_string(reference.text), error);
}

bool run_image_pull(struct invocation *invocation, struct error *error)
{
    invocation->operands[0] =
        artifact_reference(invocation->operands[0]) ?: invocation->operands[0];
    const char *reference = invocation->operands[0], *name = invocation->operands[1];
    proxy_pass(invocation->client, invocation->options, strncasecmp(reference, "http://", 7) != 0);
    if (reference_is_explicit(reference))
        return container_pull(invocation, error);
    struct path derived = name_from(reference);
    return image_create(invocation, name ? name : derived.text, "url", parse_text(reference, error),
                        error);
}

bool image_provide_container(struct invocation *invocation, struct error *error)
{
    const char *text = text_member(invocation->settings, "image", "");
    struct reference reference;
    if (!reference_is_explicit(text))
        return true;
    if (!reference_parse(text, &reference, error))
        return false;
    json_t *image = image_get(invocation->client, reference.image_name, error);
    bool ok =
        !strcmp(text_member(json_object_get(image, "source"), "reference", ""), reference.text);
    if (!ok && (image || error->code == ERR_IMAGE_NOT_FOUND || error->code == ERR_FORBIDDEN)) {
        struct invocation pull = {
            .client = invocation->client, .operands = {reference.text}, .options = json_object()};
        ok = run_image_pull(&pull, error);
        json_decref(pull.options);
    }
    json_decref(image);
    json_object_set_new(invocation->settings, "image", json_string(reference.image_name));
    return ok;
}

static bool image_upload(struct invocation *invocation, struct error *error)
{
    if (json_object_get(invocation->options, "allow_backing"))
        return error_set(error, ERR_USAGE,
                         "an upload is one file: merge its backing files into it");
    const char *path = invocation->operands[0];
    bool is_input = !strcmp(path, "-");
    struct transfer upload = {path, "Sent",
                              .file = is_input ? 0 : file_open(path, UV_FS_O_RDONLY, error)};
    struct call call = {"PUT", client_path("images", invocation->operands[1], NULL),
                        invocation->options, .send = transfer_read, .context = &upload};
    json_t *image = upload.file < 0 ? NULL : client_call(invocation->client, &call, error);
    transfer_end(&upload);
    if (!is_input)
        file_close(upload.file);
    return invocation_finish(invocation, image);
}

bool run_image_import(struct invocation *invocation, struct error *error)
{
    if (client_is_remote(invocation->client) || !strcmp(invocation->operands[0], "-"))
        return image_upload(invocation, error);
    return image_create(invocation, invocation->operands[1], "file",
                        parse_path(invocation->operands[0], error), error);
}

bool run_image_commit(struct invocation *invocation, struct error *error)
{
    return image_create(invocation, invocation->operands[1], "vm",
                        text_from(invocation->operands[0]), error);
}

bool run_image_list(struct invocation *invocation, struct error *error)
{
    static const struct column columns[] = {
        {"NAME", "name", NULL},
        {"FORMAT", "format", NULL},
        {"SIZE", "size", NULL},
        {"USED", "used", NULL},
        {"CREATED", "created", NULL},
        {"REFERENCE", "source", "reference"},
        {0},
    };
    return invocation_list(invocation, "images", columns, NULL, error);
}

bool run_image_show(struct invocation *invocation, struct error *error)
{
    return invocation_show(
        invocation,
        image_get(invocation->client, image_name_of(invocation->operands[0]).text, error));
}

bool run_image_remove(struct invocation *invocation, struct error *error)
{
    struct call call = {
        "DELETE", .path = client_path("images", image_name_of(invocation->operands[0]).text, NULL)};
    return invocation_finish(invocation, client_call(invocation->client, &call, error));
}

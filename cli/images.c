#include "cli/command.h"
#include "host/text.h"

/* The command's flags are the rest of the request. Consumes `source`. */
static bool image_create(struct invocation *invocation, const char *name, const char *field,
                         json_t *source, struct error *error)
{
    if (!source)
        return false;
    json_object_set_new(invocation->options, "name", text_from(name));
    json_object_set_new(invocation->options, field, source);
    struct call call = {"POST", path_of("/v1/images"), .body = invocation->options};
    return invocation_finish(invocation,
                             client_call_with_progress(invocation->client, &call, error));
}

bool run_image_build(struct invocation *invocation, struct error *error)
{
    const char *recipe = invocation->operands[0], *name = invocation->operands[1];
    return image_create(invocation, name ? name : recipe, "recipe", text_from(recipe), error);
}

bool run_image_import(struct invocation *invocation, struct error *error)
{
    return image_create(invocation, invocation->operands[1], "file",
                        parse_path(invocation->operands[0], error), error);
}

bool run_image_list(struct invocation *invocation, struct error *error)
{
    static const struct column columns[] = {
        {"NAME", "name", NULL}, {"FORMAT", "format", NULL},   {"SIZE", "size", NULL},
        {"USED", "used", NULL}, {"CREATED", "created", NULL}, {0},
    };
    return invocation_list(invocation, "images", columns, error);
}

bool run_image_remove(struct invocation *invocation, struct error *error)
{
    struct call call = {"DELETE", .path = client_path("images", invocation->operands[0], NULL)};
    return invocation_finish(invocation, client_call(invocation->client, &call, error));
}

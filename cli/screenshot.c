#include <string.h>

#include "cli/command.h"

struct target {
    const char *path;
    uv_file file; /* opened at the first byte, so that a failed call leaves an old file alone */
};

static bool target_write(void *context, const char *data, size_t size, struct error *error)
{
    struct target *target = context;
    if (target->file < 0)
        target->file =
            file_open(target->path, UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_TRUNC, error);
    return target->file >= 0 &&
           file_check(file_write(target->file, data, size), "write to", target->path, error);
}

bool run_screenshot(struct invocation *invocation, struct error *error)
{
    const char *path = invocation->operands[1];
    if (!path && !json_object_get(invocation->options, "text"))
        return error_set(error, ERR_USAGE, "give a file for the picture, or --text");
    if (path && !strcasecmp(strrchr(path, '.') ?: "", ".txt"))
        json_object_set_new(invocation->options, "text", json_true());
    bool to_output = !path || strcmp(path, "-") == 0;
    struct target target = {path ?: "-", to_output ? 1 : -1};
    struct call call = {"GET", client_path("vms", invocation->operands[0], "screenshot"),
                        invocation->options, .receive = target_write, .context = &target};
    bool ok = client_call(invocation->client, &call, error) != NULL;
    if (!to_output)
        file_close(target.file);
    return ok;
}

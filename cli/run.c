/* `berth run`. */
#include <string.h>

#include "cli/command.h"
#include "common/members.h"
#include "common/text.h"

/* A relative path in the guest starts at --dir. */
static struct path guest_path_of(json_t *options, json_t *copy)
{
    const char *path = text_member(copy, "guest", ""),
               *base = text_member(options, "directory", NULL);
    return base && *path != '/' && *path != '~' ? path_join(base, path) : path_of(path);
}

static bool is_folder(const char *path)
{
    uv_stat_t status;
    return file_stat(path, &status, &(struct error){0}) && (status.st_mode & S_IFMT) == S_IFDIR;
}

/* A folder's contents go into the guest's folder, as if it were mounted there. */
static bool inputs_copy(struct invocation *invocation, const char *vm, struct error *error)
{
    json_t *copies = json_object_get(invocation->options, "copy_in");
    for (size_t i = 0; i < json_array_size(copies); i++) {
        struct path source = path_of(text_member(json_array_get(copies, i), "host", ""));
        struct path target = guest_path_of(invocation->options, json_array_get(copies, i));
        json_array_append_new(member_array(invocation->options, "hand_over"),
                              text_from(target.text));
        if (is_folder(source.text)) {
            source = path_join(source.text, ".");
            target = path_join(target.text, "");
        }
        if (!copy_files(invocation->client, vm, source.text, target.text, true, error))
            return false;
    }
    return true;
}

/* A command that has failed may not have made all of them, and its own exit code matters more. */
static bool artifacts_copy(struct invocation *invocation, const char *vm, struct error *error)
{
    json_t *copies = json_object_get(invocation->options, "copy_out");
    bool ok = true;
    for (size_t i = 0; i < json_array_size(copies); i++) {
        const char *folder = text_member(json_array_get(copies, i), "host", "");
        struct path source = guest_path_of(invocation->options, json_array_get(copies, i));
        struct error failure;
        if (copy_files(invocation->client, vm, source.text, path_join(folder, "").text, false,
                       &failure))
            continue;
        if (ok && invocation->exit_code == 0)
            ok = error_set(error, failure.code, "%s", failure.message);
        else
            print_warning(failure.message);
    }
    return ok;
}

static bool command_run(struct invocation *invocation, const char *vm, struct error *error)
{
    if (!inputs_copy(invocation, vm, error))
        return false;
    bool ok = exec_in_vm(invocation, vm, AGENT_PROGRAM_ENTRYPOINT, error);
    if (!ok && error->code != ERR_TIMED_OUT)
        return false;
    if (artifacts_copy(invocation, vm, error))
        return ok;
    invocation->exit_code = EXIT_NOT_RUN;
    return false;
}

bool run_run(struct invocation *invocation, struct error *error)
{
    json_t *options = invocation->options;
    invocation->exit_code = EXIT_NOT_RUN;
    if (member_is_on(options, "detach") && member_is_on(options, "rm"))
        return error_set(error, ERR_USAGE,
                         "a detached job's VM keeps its output and exit code, so it stays until "
                         "`berth rm --force` or --ttl; leave --rm out");
    if (member_is_on(options, "detach") && json_object_get(options, "copy_out"))
        return error_set(error, ERR_USAGE, "with --detach, use `berth cp` after `berth job wait`");
    return image_provide(invocation, error) && run_in_new_vm(invocation, command_run, error);
}

#include "cli/run_copies.h"

#include <string.h>

#include "common/members.h"
#include "common/streams/copy_path.h"
#include "common/text.h"
#include "host/tree.h"

struct copy_paths {
    struct path host, guest;
    struct copy_split split; /* of the guest's path */
};

/* Copies run as root, in root's home, so only --dir can say where a relative path starts. */
static bool paths_resolve(json_t *options, json_t *copy, struct copy_paths *paths,
                          struct error *error)
{
    const char *guest = text_member(copy, "guest", "");
    const char *base = text_member(options, "directory", "");
    if (*guest != '/' && (*guest == '~' || *base != '/'))
        return error_set(error, ERR_USAGE,
                         "the guest's path %s must be absolute, or relative to an absolute --dir",
                         guest);
    paths->host = copy_local_path(text_member(copy, "host", ""));
    paths->guest = *guest == '/' ? path_of(guest) : path_join(base, guest);
    if (!*paths->host.text || !*paths->guest.text)
        return error_set(error, ERR_USAGE, "a path to copy is too long");
    return copy_check(copy_split(paths->guest.text, &paths->split), guest, error);
}

static bool input_check(json_t *options, json_t *copy, struct error *error)
{
    struct copy_paths paths = {0};
    uv_stat_t status;
    if (!paths_resolve(options, copy, &paths, error))
        return false;
    return file_stat(paths.host.text, &status, error);
}

/* `targets` is the set of host paths that earlier --copy-out flags will write. */
static bool output_prepare(json_t *options, json_t *copy, json_t *targets, struct error *error)
{
    struct copy_paths paths = {0};
    struct tree_node *folder = NULL;
    struct path real;
    if (!paths_resolve(options, copy, &paths, error))
        return false;
    int result = tree_open_path(paths.host.text, true, &folder);
    tree_close(folder);
    if (!copy_check(result, paths.host.text, error) || !path_resolve(paths.host.text, &real, error))
        return false;
    struct path target = path_join(real.text, paths.split.name);
    if (strcmp(paths.split.name, ".") != 0 && json_object_get(targets, target.text))
        return error_set(error, ERR_USAGE,
                         "two artifacts would both be %s; give each a folder of its own",
                         target.text);
    json_object_set_new_nocheck(targets, target.text, json_true());
    return true;
}

bool run_copies_prepare(struct invocation *invocation, struct error *error)
{
    json_t *options = invocation->options;
    json_t *inputs = json_object_get(options, "copy_in");
    for (size_t i = 0; i < json_array_size(inputs); i++)
        if (!input_check(options, json_array_get(inputs, i), error))
            return error_prefix(error, "--copy-in");
    json_t *outputs = json_object_get(options, "copy_out"), *targets = json_object();
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(outputs); i++)
        ok = output_prepare(options, json_array_get(outputs, i), targets, error);
    json_decref(targets);
    return ok || error_prefix(error, "--copy-out");
}

static bool is_folder(const char *path)
{
    uv_stat_t status;
    struct error absent; /* the copy then says so */
    return file_stat(path, &status, &absent) && (status.st_mode & S_IFMT) == S_IFDIR;
}

/* The source appears at the guest's path, as if it were mounted there. A file keeps its name only
 * if that path is written as a folder's. A destination that ends in "/" is made, with its parents.
 */
static bool input_copy(struct invocation *invocation, const char *vm,
                       const struct copy_paths *paths, struct error *error)
{
    struct path folder = path_join(paths->guest.text, "");
    const char *name = path_leaf(paths->host.text);
    if (is_folder(paths->host.text)) {
        name = ".";
    } else if (!paths->split.ends_in_slash && strcmp(paths->split.name, ".") != 0) {
        folder = path_of(paths->split.folder);
        name = paths->split.name;
    }
    json_array_append_new(member_array(invocation->options, "hand_over"),
                          text_from(path_join(folder.text, name).text));
    struct copy_request request = {vm, paths->host.text, folder.text, true, name};
    return copy_files(invocation->client, &request, error);
}

bool run_copy_inputs(struct invocation *invocation, const char *vm, struct error *error)
{
    json_t *copies = json_object_get(invocation->options, "copy_in");
    for (size_t i = 0; i < json_array_size(copies); i++) {
        struct copy_paths paths = {0};
        if (!paths_resolve(invocation->options, json_array_get(copies, i), &paths, error))
            return false;
        if (!input_copy(invocation, vm, &paths, error))
            return false;
    }
    return true;
}

static bool output_copy(struct invocation *invocation, const char *vm, json_t *copy,
                        struct error *error)
{
    struct copy_paths paths = {0};
    if (!paths_resolve(invocation->options, copy, &paths, error))
        return false;
    struct path folder = path_join(paths.host.text, "");
    struct copy_request request = {vm, paths.guest.text, .destination = folder.text};
    return copy_files(invocation->client, &request, error);
}

/* After a failed command, a missing output is only a warning, so that the command's exit code
 * stays. */
bool run_copy_outputs(struct invocation *invocation, const char *vm, struct error *error)
{
    json_t *copies = json_object_get(invocation->options, "copy_out");
    bool ok = true;
    for (size_t i = 0; i < json_array_size(copies); i++) {
        struct error failure;
        if (output_copy(invocation, vm, json_array_get(copies, i), &failure))
            continue;
        if (ok && invocation->exit_code == 0)
            ok = error_set(error, failure.code, "%s", failure.message);
        else
            print_warning(failure.message);
    }
    return ok;
}

#include "cli/run_copies.h"

#include <string.h>

#include "common/members.h"
#include "common/streams/copy_path.h"
#include "common/text.h"
#include "host/tree.h"

struct ends {
    struct path host, guest;
    struct copy_split split; /* of the guest's path */
};

/* Copies run as root, in root's home, so only --dir can say where a relative path starts. */
static bool ends_find(json_t *options, json_t *copy, struct ends *ends, struct error *error)
{
    const char *guest = text_member(copy, "guest", "");
    const char *base = text_member(options, "directory", "");
    if (*guest != '/' && (*guest == '~' || *base != '/'))
        return error_set(error, ERR_USAGE,
                         "the guest's path %s must be absolute, or relative to an absolute --dir",
                         guest);
    ends->host = copy_local_path(text_member(copy, "host", ""));
    ends->guest = *guest == '/' ? path_of(guest) : path_join(base, guest);
    if (!*ends->host.text || !*ends->guest.text)
        return error_set(error, ERR_USAGE, "a path to copy is too long");
    return copy_check(copy_split(ends->guest.text, &ends->split), guest, error);
}

static bool input_check(json_t *options, json_t *copy, struct error *error)
{
    struct ends ends = {0};
    uv_stat_t status;
    if (!ends_find(options, copy, &ends, error))
        return false;
    return file_stat(ends.host.text, &status, error);
}

/* `places` is the set of the host's paths that the artifacts before this one will have. */
static bool artifact_prepare(json_t *options, json_t *copy, json_t *places, struct error *error)
{
    struct ends ends = {0};
    struct tree_node *folder = NULL;
    struct path real;
    if (!ends_find(options, copy, &ends, error))
        return false;
    int result = tree_open_path(ends.host.text, true, &folder);
    tree_close(folder);
    if (!copy_check(result, ends.host.text, error) || !path_resolve(ends.host.text, &real, error))
        return false;
    struct path place = path_join(real.text, ends.split.name);
    if (strcmp(ends.split.name, ".") != 0 && json_object_get(places, place.text))
        return error_set(error, ERR_USAGE,
                         "two artifacts would both be %s; give each a folder of its own",
                         place.text);
    json_object_set_new_nocheck(places, place.text, json_true());
    return true;
}

bool run_copies_prepare(struct invocation *invocation, struct error *error)
{
    json_t *options = invocation->options;
    json_t *inputs = json_object_get(options, "copy_in");
    for (size_t i = 0; i < json_array_size(inputs); i++)
        if (!input_check(options, json_array_get(inputs, i), error))
            return error_prefix(error, "--copy-in");
    json_t *artifacts = json_object_get(options, "copy_out"), *places = json_object();
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(artifacts); i++)
        ok = artifact_prepare(options, json_array_get(artifacts, i), places, error);
    json_decref(places);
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
static bool input_copy(struct invocation *invocation, const char *vm, const struct ends *ends,
                       struct error *error)
{
    struct path folder = path_join(ends->guest.text, "");
    const char *name = path_leaf(ends->host.text);
    if (is_folder(ends->host.text)) {
        name = ".";
    } else if (!ends->split.ends_in_slash && strcmp(ends->split.name, ".") != 0) {
        folder = path_of(ends->split.folder);
        name = ends->split.name;
    }
    json_array_append_new(member_array(invocation->options, "hand_over"),
                          text_from(path_join(folder.text, name).text));
    struct copy_order order = {vm, ends->host.text, folder.text, true, name};
    return copy_files(invocation->client, &order, error);
}

bool run_copy_inputs(struct invocation *invocation, const char *vm, struct error *error)
{
    json_t *copies = json_object_get(invocation->options, "copy_in");
    for (size_t i = 0; i < json_array_size(copies); i++) {
        struct ends ends = {0};
        if (!ends_find(invocation->options, json_array_get(copies, i), &ends, error))
            return false;
        if (!input_copy(invocation, vm, &ends, error))
            return false;
    }
    return true;
}

static bool artifact_copy(struct invocation *invocation, const char *vm, json_t *copy,
                          struct error *error)
{
    struct ends ends = {0};
    if (!ends_find(invocation->options, copy, &ends, error))
        return false;
    struct path folder = path_join(ends.host.text, "");
    struct copy_order order = {vm, ends.guest.text, .destination = folder.text};
    return copy_files(invocation->client, &order, error);
}

/* A command that has failed may not have made all of them, and its own exit code matters more. */
bool run_copy_artifacts(struct invocation *invocation, const char *vm, struct error *error)
{
    json_t *copies = json_object_get(invocation->options, "copy_out");
    bool ok = true;
    for (size_t i = 0; i < json_array_size(copies); i++) {
        struct error failure;
        if (artifact_copy(invocation, vm, json_array_get(copies, i), &failure))
            continue;
        if (ok && invocation->exit_code == 0)
            ok = error_set(error, failure.code, "%s", failure.message);
        else
            print_warning(failure.message);
    }
    return ok;
}

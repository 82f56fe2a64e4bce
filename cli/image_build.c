/* `berth image build`. Extra packages and a user's script are applied inside a VM, so they need
 * neither privileges nor Linux on the host. */
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "common/reference.h"
#include "common/text.h"

enum { SCRIPT_LIMIT = 100 << 10 }; /* it travels as one argument */

/* Its arguments are the user's script, which may be empty, and the packages. */
static const char guest_script[] =
    "set -e; exec >&2; script=$1; shift\n"
    "if [ $# = 0 ]; then :\n"
    "elif command -v apt-get >/dev/null; then\n"
    "    export DEBIAN_FRONTEND=noninteractive\n"
    "    apt-get update; apt-get install -y --no-install-recommends -- \"$@\"; apt-get clean\n"
    "elif command -v dnf >/dev/null; then dnf install -y \"$@\"; dnf clean all\n"
    "elif command -v apk >/dev/null; then apk add --no-cache -- \"$@\"\n"
    "else echo 'the image has none of apt-get, dnf and apk' >&2; exit 1; fi\n"
    "if [ -n \"$script\" ]; then\n"
    "    file=/.berth-build; printf %s \"$script\" >$file; chmod +x $file\n"
    "    case $script in '#!'*) $file ;; *) sh -e $file ;; esac\n"
    "    rm -f $file\n"
    "fi\n"
    /* The commit cleans the disk too, but only on file systems that the host can read. */
    "if [ -s /etc/machine-id ]; then : >/etc/machine-id; fi\n"
    "rm -f /var/lib/systemd/random-seed\n"
    "if ! grep -q '^[^ ]* / ext[234] ' /proc/mounts; then\n"
    "    rm -f /etc/ssh/ssh_host_*_key*; sync; sync; fstrim -a 2>/dev/null || :\n"
    "fi\n"
    "sync\n";

/* Drops the byte-order mark and the CRs that an editor on Windows may have added. */
json_t *parse_script(const char *path, struct error *error)
{
    size_t size, kept = 0;
    char *bytes = file_load(path, SCRIPT_LIMIT, &size, error);
    if (!bytes)
        return NULL;
    bool ends_lines_with_cr = !memchr(bytes, '\n', size);
    for (size_t at = strncmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0; at < size; at++) {
        if (bytes[at] == '\r' && ends_lines_with_cr)
            bytes[kept++] = '\n';
        else if (bytes[at] != '\r' || bytes[at + 1] != '\n')
            bytes[kept++] = bytes[at];
    }
    json_t *script = memchr(bytes, 0, kept) ? NULL : json_stringn(bytes, kept);
    free(bytes);
    if (!script)
        error_set(error, ERR_USAGE, "%s is not text in UTF-8; save it as that", path);
    return script;
}

/* The path of a recipe's setup script, which runs in a guest on top of Debian 13; empty if it has
 * none. */
static struct path setup_path(const char *recipe)
{
    struct path path = path_join(data_path("setups").text, recipe);
    return *recipe != '.' && path_leaf(recipe) == recipe && file_exists(path.text) ? path
                                                                                   : path_of("");
}

static bool image_look_up(struct client *client, const char *name, struct error *error)
{
    json_t *image = image_get(client, name, error);
    json_decref(image);
    return image;
}

/* An image is built if a recipe has its name, and otherwise pulled. */
static bool image_obtain(struct client *client, const char *name, struct error *error)
{
    struct error missing = *error;
    struct invocation nested = {.client = client, .operands = {name}, .options = json_object()};
    bool ok = image_create(&nested, name, "recipe", text_from(name), error);
    json_object_clear(nested.options);
    if (!ok && error->code == ERR_RECIPE_NOT_FOUND) {
        /* A setup script needs run_in_new_vm(), which a process can call only once. */
        if (*setup_path(name).text)
            error_set(error, ERR_IMAGE_NOT_FOUND, "build it first, with `berth image build %s`",
                      name);
        else
            ok = run_image_pull(&nested, error);
    }
    json_decref(nested.options);
    if (!ok && error->code == ERR_UNKNOWN_IMAGE) {
        *error = missing;
        error_append(error, "; Docker Hub's needs its tag, as in %s:latest", name);
    }
    return ok;
}

bool image_provide(struct invocation *invocation, struct error *error)
{
    if (json_object_get(invocation->settings, "image"))
        return error_set(error, ERR_USAGE, "`berth %s` takes the image as its operand, not --image",
                         invocation->command->name);
    json_t *image = parse_name_or_path(invocation->operands[0], error);
    if (json_object_set_new(invocation->settings, "image", image) != 0)
        return false;
    const char *name = json_string_value(image);
    if (reference_is_explicit(name))
        return image_provide_container(invocation, error);
    if (path_is_absolute(name) || image_look_up(invocation->client, name, error))
        return true;
    return error->code == ERR_IMAGE_NOT_FOUND && image_obtain(invocation->client, name, error);
}

static bool name_is_free(struct invocation *invocation, const char *name, struct error *error)
{
    if (!image_look_up(invocation->client, name, error))
        return error->code == ERR_IMAGE_NOT_FOUND;
    return error_set(error, ERR_IMAGE_EXISTS,
                     "an image named %s exists; choose another name, or remove it with "
                     "`berth image rm %s`",
                     name, name);
}

static bool result_keep(struct invocation *invocation, const char *vm, struct error *error)
{
    struct invocation step = {.client = invocation->client,
                              .operands = {vm, invocation->operands[1]},
                              .options = json_pack("{ss}", "timeout", "10m"),
                              .wants_json = invocation->wants_json};
    json_t *stopped = invocation_call_vm(&step, "POST", "stop", NULL, step.options, error);
    json_object_clear(step.options);
    bool ok = stopped && run_image_commit(&step, error);
    json_decref(stopped);
    json_decref(step.options);
    return ok;
}

static bool build_run(struct invocation *invocation, const char *vm, struct error *error)
{
    if (!exec_in_vm(invocation, vm, AGENT_PROGRAM_GIVEN, NULL, error))
        return false;
    int status = invocation->exit_code;
    bool ok = status == 0 ? result_keep(invocation, vm, error)
                          : error_set(error, ERR_RECIPE_FAILED,
                                      "the build ended with status %d; no image is made", status);
    invocation->exit_code = !ok;
    return ok;
}

static bool build_in_vm(struct invocation *invocation, struct error *error)
{
    if (!invocation->operands[1])
        return error_set(error, ERR_USAGE, "name the new image too: berth image build %s NAME ...",
                         invocation->operands[0]);
    if (!name_is_free(invocation, invocation->operands[1], error))
        return false;
    invocation->exit_code = EXIT_NOT_RUN;
    if (!image_provide(invocation, error))
        return false;
    json_t *packages = json_object_get(invocation->options, "packages");
    const char *start[] = {"/bin/sh", "-c", guest_script, "build",
                           text_member(invocation->options, "script", "")};
    size_t count = sizeof start / sizeof *start;
    const char **command = calloc(count + json_array_size(packages) + 1, sizeof *command);
    if (!command)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    memcpy(command, start, sizeof start);
    for (size_t i = 0; i < json_array_size(packages); i++)
        command[count + i] = json_string_value(json_array_get(packages, i));
    invocation->rest = (char **)command;
    /* Boot cold: a warm start would leave traces of another VM's boot in the image. */
    json_object_update_new(invocation->options,
                           json_pack("{sb sb ss}", "no_input", true, "cold", true, "user", "0"));
    bool ok = run_in_new_vm(invocation, build_run, error);
    free(command);
    return ok;
}

static bool build_on_base(struct invocation *invocation, const char *setup, struct error *error)
{
    json_t *settings = invocation->settings;
    struct path base = path_of(text_member(settings, "image", "debian-13"));
    json_t *defaults = json_pack("{ss ss}", "disk_size", "8G", "memory", "2G");
    json_object_update_missing(settings, defaults);
    json_decref(defaults);
    json_object_del(settings, "image");
    struct invocation on_base = *invocation;
    on_base.operands[0] = base.text;
    on_base.operands[1] = invocation->operands[1] ?: invocation->operands[0];
    bool ok = json_object_set_new(on_base.options, "script", parse_script(setup, error)) == 0 &&
              build_in_vm(&on_base, error);
    invocation->exit_code = on_base.exit_code;
    return ok;
}

bool run_image_build(struct invocation *invocation, struct error *error)
{
    if (json_object_get(invocation->options, "packages") ||
        json_object_get(invocation->options, "script"))
        return build_in_vm(invocation, error);
    const char *recipe = invocation->operands[0], *name = invocation->operands[1];
    struct path setup = setup_path(recipe);
    if (json_object_size(invocation->settings))
        return *setup.text ? build_on_base(invocation, setup.text, error)
                           : error_set(error, ERR_USAGE,
                                       "machine flags apply only with --package or --script");
    if (image_create(invocation, name ? name : recipe, "recipe", text_from(recipe), error))
        return true;
    if (!*setup.text || error->code != ERR_RECIPE_NOT_FOUND)
        return false;
    return build_on_base(invocation, setup.text, error);
}

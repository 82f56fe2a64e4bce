#include "cli/job_cleanup.h"

#include <stdio.h>
#include <string.h>

#include "cli/output.h"
#include "common/members.h"
#include "common/text.h"

enum { AGENT_TIMEOUT_S = 30, FLUSH_TIMEOUT_S = 600, REMOVAL_ATTEMPTS = 3 };

/* A file system that is made read-only is left clean, with no journal to replay. One that is busy
 * refuses, and has only been flushed. */
static const char disks_script[] =
    "while read -r device folder _; do\n"
    "    case $device in /dev/*)\n"
    "        [ \"$folder\" = / ] || mount -o remount,ro \"$(printf %b \"$folder\")\" 2>/dev/null\n"
    "    esac\n"
    "done </proc/mounts\n"
    "sync\n";

/* A share gets writes at once, except those to mapped files. The rest of the VM is about to go. */
static const char shares_script[] = "sync -f /run/berth/shares 2>/dev/null || sync";

bool call_discarding(struct client *client, const char *method, struct path path, json_t *query,
                     json_t *body, struct error *error)
{
    json_t *reply = client_call(client, &(struct call){method, path, query, .body = body}, error);
    json_decref(query);
    json_decref(body);
    json_decref(reply);
    return reply;
}

static bool has_writable(json_t *settings, const char *list)
{
    json_t *items = json_object_get(settings, list);
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i);
        if (!member_is_on(item, "readonly") && !member_is_on(item, "cdrom"))
            return true;
    }
    return false;
}

enum job_state { JOB_UNKNOWN, JOB_GONE, JOB_STOPPED, JOB_LIVE, JOB_SAVED };

/* Sets the error for JOB_UNKNOWN. */
static enum job_state state_get(struct client *client, const struct job_vm *vm, struct error *error)
{
    struct call call = {"GET", .path = client_path("vms", vm->name, NULL)};
    json_t *reply = client_call(client, &call, error);
    if (!reply)
        return error->code == ERR_VM_NOT_FOUND ? JOB_GONE : JOB_UNKNOWN;
    const char *name = text_member(reply, "state", "");
    enum job_state state = JOB_STOPPED;
    if (!strcmp(name, "saved") || !strcmp(name, "saving"))
        state = JOB_SAVED;
    else if (!strcmp(name, "running") || !strcmp(name, "paused") || !strcmp(name, "starting"))
        state = JOB_LIVE;
    json_decref(reply);
    return state;
}

static bool script_run(struct client *client, const struct job_vm *vm, const char *script,
                       struct error *error)
{
    struct call call = {"POST", client_path("vms", vm->name, "exec"),
                        json_pack("{si}", "wait", AGENT_TIMEOUT_S),
                        .body = json_pack("{s[sss] si}", "command", "sh", "-c", script, "timeout",
                                          FLUSH_TIMEOUT_S)};
    json_t *outcome = client_call(client, &call, error);
    bool ok = outcome;
    if (ok && member_number(outcome, "exit_code"))
        ok = error_set(error, ERR_EXEC_FAILED, "`sync` ended with status %d",
                       (int)member_number(outcome, "exit_code"));
    json_decref(outcome);
    json_decref(call.query);
    json_decref(call.body);
    return ok;
}

enum job_flush job_vm_flush(struct client *client, const struct job_vm *vm, json_t *settings,
                            struct error *error)
{
    bool has_disks = has_writable(settings, "disks");
    if (!has_disks && !has_writable(settings, "shares"))
        return JOB_FLUSHED;
    struct error unknown;
    enum job_state state = state_get(client, vm, &unknown);
    /* A guest that has stopped has ended its job with an error, or was shut down in order. */
    if (state != JOB_LIVE && state != JOB_UNKNOWN)
        return JOB_FLUSHED;
    if (script_run(client, vm, has_disks ? disks_script : shares_script, error))
        return JOB_FLUSHED;
    if (!has_disks) {
        if (error->code != ERR_WRONG_STATE && error->code != ERR_NO_SERVICE) {
            fputs("berth: cannot flush mapped files to the shares: ", stderr);
            print_text(stderr, error->message);
            fputc('\n', stderr);
        }
        return JOB_FLUSHED;
    }
    error_prefix(error, "the guest's last writes may not be on its disks");
    state = state_get(client, vm, &unknown);
    return state == JOB_GONE || state == JOB_STOPPED ? JOB_WRITES_LOST : JOB_UNFLUSHED;
}

bool job_vm_keep(struct client *client, const struct job_vm *vm, struct error *error)
{
    struct error cause = *error, failure;
    error_set(error, cause.code, "VM %s is kept, until `berth rm --force %s`", vm->name, vm->name);
    if (vm->has_lease && !call_discarding(client, "PATCH", client_path("vms", vm->name, NULL), NULL,
                                          json_pack("{sn}", "ttl"), &failure))
        error_append(error, " or its time to live ends (%.200s)", failure.message);
    return error_append(error, ": %s", cause.message);
}

/* Without a user's disk, force drops nothing from a live VM that a kill would not, and is quicker.
 */
static bool vm_delete(struct client *client, const struct job_vm *vm, bool is_live,
                      struct error *error)
{
    struct path path = client_path("vms", vm->name, NULL);
    if (is_live && !vm->has_disks)
        return call_discarding(client, "DELETE", path, json_pack("{sb}", "force", true), NULL,
                               error);
    struct path kill = client_path("vms", vm->name, "kill");
    if (is_live && !call_discarding(client, "POST", kill, NULL, NULL, error))
        return false;
    return call_discarding(client, "DELETE", path, NULL, NULL, error);
}

bool job_vm_remove(struct client *client, const struct job_vm *vm, struct error *error)
{
    /* Between two calls, the VM may be started or saved. */
    for (int attempt = 0; attempt < REMOVAL_ATTEMPTS; attempt++) {
        enum job_state state = state_get(client, vm, error);
        if (state == JOB_UNKNOWN || state == JOB_GONE)
            return state == JOB_GONE;
        if (state == JOB_SAVED) {
            error_set(error, ERR_WRONG_STATE, "it is saved, and `berth restore` continues it");
            break;
        }
        bool ok = vm_delete(client, vm, state == JOB_LIVE, error);
        if (ok || error->code == ERR_VM_NOT_FOUND)
            return true;
        if (error->code != ERR_WRONG_STATE)
            break;
    }
    return job_vm_keep(client, vm, error);
}

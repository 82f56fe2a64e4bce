#include "cli/run_cleanup.h"

#include <stdio.h>
#include <string.h>

#include "cli/output.h"
#include "common/members.h"
#include "common/text.h"

enum { REMOVAL_ATTEMPTS = 3 };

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

enum run_state { RUN_UNKNOWN, RUN_GONE, RUN_STOPPED, RUN_LIVE, RUN_SAVED };

/* Sets the error for RUN_UNKNOWN. */
static enum run_state state_get(struct client *client, const struct run_vm *vm, struct error *error)
{
    struct call call = {"GET", .path = client_path("vms", vm->name, NULL)};
    json_t *reply = client_call(client, &call, error);
    if (!reply)
        return error->code == ERR_VM_NOT_FOUND ? RUN_GONE : RUN_UNKNOWN;
    const char *name = text_member(reply, "state", "");
    enum run_state state = RUN_STOPPED;
    if (!strcmp(name, "saved") || !strcmp(name, "saving"))
        state = RUN_SAVED;
    else if (!strcmp(name, "running") || !strcmp(name, "paused") || !strcmp(name, "starting"))
        state = RUN_LIVE;
    json_decref(reply);
    return state;
}

enum run_flush run_vm_flush(struct client *client, const struct run_vm *vm, json_t *settings,
                            struct error *error)
{
    bool has_disks = has_writable(settings, "disks");
    if (!has_disks && !has_writable(settings, "shares") && !has_writable(settings, "volumes"))
        return RUN_FLUSHED;
    struct error unknown;
    enum run_state state = state_get(client, vm, &unknown);
    /* A guest that is not live needs no flush: it shut down cleanly, or its job has failed. */
    if (state != RUN_LIVE && state != RUN_UNKNOWN)
        return RUN_FLUSHED;
    if (call_discarding(client, "POST", client_path("vms", vm->name, "flush"), NULL,
                        json_pack("{sb}", "final", true), error))
        return RUN_FLUSHED;
    if (!has_disks) {
        if (error->code != ERR_WRONG_STATE && error->code != ERR_NO_SERVICE) {
            fputs("berth: cannot flush mapped files to the shares: ", stderr);
            print_text(stderr, error->message);
            fputc('\n', stderr);
        }
        return RUN_FLUSHED;
    }
    error_prefix(error, "the guest's last writes may not be on its disks");
    state = state_get(client, vm, &unknown);
    return state == RUN_GONE || state == RUN_STOPPED ? RUN_WRITES_LOST : RUN_UNFLUSHED;
}

bool run_vm_end_lease(struct client *client, const struct run_vm *vm, struct error *error)
{
    return !vm->has_lease || call_discarding(client, "PATCH", client_path("vms", vm->name, NULL),
                                             NULL, json_pack("{sn}", "ttl"), error);
}

bool run_vm_keep(struct client *client, const struct run_vm *vm, struct error *error)
{
    struct error cause = *error, failure;
    error_set(error, cause.code, "VM %s is kept, until `berth rm --force %s`", vm->name, vm->name);
    if (!run_vm_end_lease(client, vm, &failure))
        error_append(error, " or its time to live ends (%.200s)", failure.message);
    return error_append(error, ": %s", cause.message);
}

/* For a live VM with no disk of the user's, a forced removal is quicker than a kill and a removal,
 * and loses no more. */
static bool vm_delete(struct client *client, const struct run_vm *vm, bool is_live,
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

bool run_vm_remove(struct client *client, const struct run_vm *vm, struct error *error)
{
    /* Between two calls, the VM may be started or saved. */
    for (int attempt = 0; attempt < REMOVAL_ATTEMPTS; attempt++) {
        enum run_state state = state_get(client, vm, error);
        if (state == RUN_UNKNOWN || state == RUN_GONE)
            return state == RUN_GONE;
        if (state == RUN_SAVED) {
            error_set(error, ERR_WRONG_STATE, "it is saved, and `berth restore` continues it");
            break;
        }
        bool ok = vm_delete(client, vm, state == RUN_LIVE, error);
        if (ok || error->code == ERR_VM_NOT_FOUND)
            return true;
        if (error->code != ERR_WRONG_STATE)
            break;
    }
    return run_vm_keep(client, vm, error);
}

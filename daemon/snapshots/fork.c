/* A fork is a VM of its own from the start: its folder has links to all that it shares. */
#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/settings.h"
#include "daemon/snapshots/internal.h"
#include "daemon/store/checkpoint.h"
#include "daemon/store/folders.h"
#include "daemon/store/shader_cache.h"
#include "daemon/vm/identity.h"

/* The host would choose a port outside a token's range, so a granted one is left out. */
static void ports_inherit(json_t *ports)
{
    for (size_t i = json_array_size(ports); i-- > 0;) {
        if (member_is_on(json_array_get(ports, i), "granted"))
            json_array_remove(ports, i);
        else
            json_object_set_new(json_array_get(ports, i), "host_port", json_integer(0));
    }
}

/* The parent's settings, with ports that the host chooses, and then the caller's changes. */
static json_t *settings_derive(struct vm *parent, json_t *source, json_t *request,
                               struct error *error)
{
    json_t *changes = json_copy(request);
    json_object_del(changes, "name");
    json_object_del(changes, "snapshot");
    json_object_del(changes, "share_gpu_memory");
    json_t *inherited = settings_revert(record_settings(parent->record), record_settings(source));
    ports_inherit(json_object_get(inherited, "publish"));
    json_t *settings = NULL;
    if (settings_need_stopped(changes))
        error_set(
            error, ERR_INVALID_FIELD,
            "a copy keeps the machine that it comes from; only ports, shares, volumes, labels, "
            "autostart and the time to live can differ");
    else
        settings = settings_change(inherited, changes, error);
    json_decref(inherited);
    json_decref(changes);
    return settings;
}

/* Returns the child locked, or NULL. */
static struct vm *child_create(struct vm *parent, json_t *checkpoint, json_t *settings,
                               json_t *request, struct error *error)
{
    struct service *service = parent->service;
    struct path folder;
    if (!service_scratch(service, &folder, error))
        return NULL;
    struct fork_origin origin = {parent->name, text_member(request, "snapshot", NULL),
                                 parent->folder.text, parent->record, checkpoint};
    json_t *record = record_create(settings, service->boot_id);
    struct vm *child = NULL;
    shader_cache_copy(parent->folder.text, folder.text);
    if (record_fork(record, folder.text, &origin, error))
        child = vm_install(service, text_member(request, "name", ""), folder.text, record, error);
    json_decref(record);
    if (!child)
        store_discard_scratch(folder.text);
    return child;
}

static bool can_share(json_t *source, json_t *request, struct error *error)
{
    bool has_gpu = settings_have_gpu(record_settings(source));
    return !member_is_on(request, "share_gpu_memory") ||
           (json_object_get(request, "snapshot") && checkpoint_state(source) && has_gpu) ||
           error_set(error, ERR_INVALID_FIELD,
                     "GPU memory is shared among the forks of one snapshot: name one that was "
                     "taken while the VM ran with a GPU");
}

static struct vm *child_derive(struct vm *parent, const char *verb, json_t *request,
                               struct error *error)
{
    const char *name = text_member(request, "snapshot", NULL);
    json_t *source =
        name ? vm_require_snapshot(parent, parent->record, name, error) : parent->record;
    if (!source || !can_share(source, request, error))
        return NULL;
    json_t *settings = settings_derive(parent, source, request, error);
    if (!settings)
        return NULL;
    json_t *checkpoint = name ? json_incref(source) : vm_capture(parent, NULL, true, error);
    struct vm *child =
        checkpoint ? child_create(parent, checkpoint, settings, request, error) : NULL;
    if (!child)
        error_prefix(error, "cannot %s VM %s", verb, parent->name);
    json_decref(checkpoint);
    json_decref(settings);
    if (!name)
        vm_compact(parent, !child);
    return child;
}

static bool request_check(struct service *service, json_t *request, struct error *error)
{
    json_t *snapshot = json_object_get(request, "snapshot");
    const char *name = text_member(request, "name", NULL);
    if (!name)
        return error_set(error, ERR_MISSING_FIELD, "name is required, and must be a string");
    if (snapshot && !json_is_string(snapshot))
        return error_set(error, ERR_INVALID_FIELD, "snapshot must be a string");
    json_t *shares = json_object_get(request, "share_gpu_memory");
    if (shares && !json_is_boolean(shares))
        return error_set(error, ERR_INVALID_FIELD, "share_gpu_memory must be true or false");
    return vm_name_is_free(service, name, error);
}

static void child_remove(struct vm *child)
{
    struct error error;
    if (!vm_remove_locked(child, true, NULL, &error))
        error_log(&error, "a fork that could not start is left over");
}

/* A fork that may share its parent's secrets is not handed out. */
static bool child_await_identity(struct vm *child, struct caller *caller, struct error *error)
{
    if (vm_await_identity(child, caller, error))
        return true;
    struct error removed;
    if (vm_lock_by_force(child, &removed)) {
        child_remove(child);
        vm_unlock(child);
    }
    return false;
}

static struct vm *child_make(struct vm *vm, const char *verb, json_t *request, struct error *error)
{
    if (!request_check(vm->service, request, error) || !vm_lock(vm, VM_USABLE, verb, error))
        return NULL;
    struct vm *child = child_derive(vm, verb, request, error);
    vm_unlock(vm);
    return child;
}

struct vm *vm_clone(struct vm *vm, json_t *request, struct error *error)
{
    if (json_object_get(request, "share_gpu_memory")) {
        error_set(error, ERR_UNKNOWN_FIELD, "share_gpu_memory is for a fork, which starts at once");
        return NULL;
    }
    struct vm *child = child_make(vm, "clone", request, error);
    if (!child)
        return NULL;
    json_t *draft = vm_draft(child);
    record_set_flag(draft, RECORD_INCOMPLETE, false);
    bool ok = vm_commit(child, draft, error);
    if (!ok)
        child_remove(child);
    vm_unlock(child);
    if (!ok)
        vm_release(child);
    return ok ? child : NULL;
}

struct vm *vm_fork(struct vm *vm, json_t *request, struct caller *caller, struct error *error)
{
    struct vm *child = child_make(vm, "fork", request, error);
    if (!child)
        return NULL;
    child->shares_gpu_memory = member_is_on(request, "share_gpu_memory");
    bool ok = vm_run(child, error);
    child->shares_gpu_memory = false;
    if (!ok)
        child_remove(child);
    vm_unlock(child);
    if (ok && child_await_identity(child, caller, error))
        return child;
    error_prefix(error, "cannot start the fork %s", child->name);
    vm_release(child);
    return NULL;
}

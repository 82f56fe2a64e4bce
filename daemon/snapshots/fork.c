/* A fork is a VM of its own from the start: its folder has links to all that it shares. */

#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/settings.h"
#include "daemon/snapshots/internal.h"
#include "daemon/vm/agent.h"

/* A guest whose agent takes longer is introduced before its first command instead. */
enum { INTRODUCTION_PATIENCE_S = 2 };

/* The parent's, with ports that the host chooses, and then the caller's changes. */
static json_t *settings_derive(struct vm *parent, json_t *source, json_t *request,
                               struct error *error)
{
    json_t *changes = json_copy(request);
    json_object_del(changes, "name");
    json_object_del(changes, "snapshot");
    json_t *inherited = settings_revert(json_object_get(parent->record, "settings"),
                                        json_object_get(source, "settings"));
    json_t *ports = json_object_get(inherited, "publish");
    for (size_t i = 0; i < json_array_size(ports); i++)
        json_object_set_new(json_array_get(ports, i), "host_port", json_integer(0));
    json_t *settings = NULL;
    if (settings_need_stopped(changes))
        error_set(error, ERR_INVALID_FIELD,
                  "a fork keeps the machine that it comes from; only ports, shares, labels, "
                  "autostart and the time to live can differ");
    else
        settings = settings_change(inherited, changes, error);
    json_decref(inherited);
    json_decref(changes);
    return settings;
}

/* The parent's frozen files stay its own to merge into. A fork takes those that it stands on. */
static void frozen_inherit(json_t *record, json_t *parent, json_t *checkpoint)
{
    json_t *frozen = json_object_get(parent, "frozen");
    for (void *at = json_object_iter(frozen); at; at = json_object_iter_next(frozen, at)) {
        const char *path = json_object_iter_key(at);
        json_t *entry = json_object_iter_value(at);
        if (checkpoint_chain(checkpoint, path) || !checkpoint_chain(parent, path))
            json_object_set_new(
                member_object(record, "frozen"), path,
                json_pack("{so}", "layers", json_deep_copy(json_object_get(entry, "layers"))));
    }
}

static bool folder_fill(struct vm *parent, json_t *checkpoint, json_t *record, const char *folder,
                        struct error *error)
{
    member_copy(record, parent->record, "base");
    frozen_inherit(record, parent->record, checkpoint);
    json_t *files = json_object(), *sums = member_object(record, "checksums");
    record_base_files(record, files);
    checkpoint_files(checkpoint, files);
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at))
        member_copy(sums, json_object_get(parent->record, "checksums"), json_object_iter_key(at));
    bool ok = layers_link(parent->folder.text, folder, files, error) &&
              record_continue(record, folder, checkpoint, parent->folder.text, error);
    json_decref(files);
    record_mark_as_copy(record);
    json_object_set_new(record, "is_unborn", json_true());
    return ok;
}

/* Returns it with its turn taken. */
static struct vm *child_create(struct vm *parent, json_t *checkpoint, json_t *settings,
                               json_t *request, struct error *error)
{
    struct path folder;
    if (!service_scratch(parent->service, &folder, error))
        return NULL;
    json_t *record = vm_record_begin(settings);
    json_object_set_new(record, "forked_from",
                        json_pack("{ss sO*}", "vm", parent->name, "snapshot",
                                  json_object_get(request, "snapshot")));
    struct vm *child = folder_fill(parent, checkpoint, record, folder.text, error)
                           ? vm_enter(parent->service, text_member(request, "name", ""),
                                      folder.text, record, error)
                           : NULL;
    json_decref(record);
    if (!child)
        file_remove(folder.text, &(struct error){0});
    return child;
}

static struct vm *child_derive(struct vm *parent, json_t *request, struct error *error)
{
    const char *name = text_member(request, "snapshot", NULL);
    json_t *source =
        name ? vm_require_snapshot(parent, parent->record, name, error) : parent->record;
    json_t *settings = source ? settings_derive(parent, source, request, error) : NULL;
    if (!settings)
        return NULL;
    json_t *checkpoint = name ? json_incref(source) : vm_capture(parent, NULL, true, error);
    struct vm *child =
        checkpoint ? child_create(parent, checkpoint, settings, request, error) : NULL;
    if (!child)
        error_prefix(error, "cannot fork VM %s", parent->name);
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
    return vm_name_is_free(service, name, error);
}

struct vm *vm_fork(struct vm *vm, json_t *request, struct caller *caller, struct error *error)
{
    if (!request_check(vm->service, request, error) || !vm_lock(vm, VM_USABLE, "fork", error))
        return NULL;
    struct vm *child = child_derive(vm, request, error);
    vm_unlock(vm);
    if (!child)
        return NULL;
    bool has_memory = vm_phase(child) == PHASE_SAVED;
    bool ok = vm_run(child, error) || error_prefix(error, "cannot start the fork %s", child->name);
    if (!ok)
        vm_finish_removal(child, &(struct error){0});
    vm_unlock(child);
    if (!ok) {
        vm_release(child);
        return NULL;
    }
    struct error unanswered;
    uint64_t deadline = uv_hrtime() + INTRODUCTION_PATIENCE_S * NS_PER_S;
    uv_file agent = has_memory ? vm_try_agent(child, deadline, caller, &unanswered) : -1;
    if (agent >= 0)
        vm_set_identity(child, agent, caller, &unanswered);
    return child;
}

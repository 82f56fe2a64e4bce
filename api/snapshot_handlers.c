/* Snapshots, forks and archives. */
#include <string.h>

#include "api/handlers.h"
#include "api/http/memory_budget.h"
#include "common/members.h"
#include "common/text.h"
#include "daemon/appliances/appliance.h"
#include "daemon/snapshots/snapshots.h"

const struct field start_body[] = {
    {"warm", FIELD_BOOLEAN, .fallback = "false"},
    {"timeout", FIELD_DURATION, .min = 1, .max = A_WEEK},
    {0},
};

const struct field snapshot_body[] = {
    {"name", FIELD_NAME, .required = true},
    {"live", FIELD_BOOLEAN, .fallback = "false"},
    {0},
};

const struct field export_query[] = {
    {"format", FIELD_CHOICE, .choices = "archive, ova", .fallback = "\"archive\""},
    {0},
};

const struct field import_query[] = {{"name", FIELD_NAME, .traits = 0}, {0}};

enum { SNAPSHOT_DESCRIPTION_MEMORY = 1 << 10 }; /* counted against a token */

bool handle_snapshot_list(struct request *request, struct error *error)
{
    json_t *snapshots = vm_snapshots_describe(request->vm);
    size_t size = json_array_size(snapshots) * SNAPSHOT_DESCRIPTION_MEMORY;
    if (size > MEMORY_FREE_FOR_EACH) {
        json_decref(snapshots); /* it must not be held while waiting for room */
        if (!request_reserve(request, size, error))
            return false;
        snapshots = vm_snapshots_describe(request->vm);
    }
    return reply_json(request, 200, json_pack("{so}", "snapshots", snapshots));
}

bool handle_snapshot_take(struct request *request, struct error *error)
{
    const char *name = text_member(request->body, "name", "");
    return vm_snapshot_take(request->vm, name, member_is_on(request->body, "live"), error) &&
           reply_json(request, 201, vm_snapshot_describe(request->vm, name, error));
}

bool handle_snapshot_show(struct request *request, struct error *error)
{
    return reply_json(request, 200, vm_snapshot_describe(request->vm, request->names[1], error));
}

bool handle_snapshot_restore(struct request *request, struct error *error)
{
    return vm_snapshot_restore(request->vm, request->names[1], error) &&
           reply_json(request, 200, vm_describe(request->vm));
}

bool handle_snapshot_remove(struct request *request, struct error *error)
{
    return vm_snapshot_remove(request->vm, request->names[1], error) && reply_empty(request);
}

static bool reply_copy(struct request *request, struct vm *copy)
{
    if (!copy)
        return false;
    vm_release(request->vm);
    request->vm = copy;
    return reply_json(request, 201, vm_describe(copy));
}

bool handle_vm_fork(struct request *request, struct error *error)
{
    return reply_copy(request, vm_fork(request->vm, request->body, &request->caller, error));
}

bool handle_vm_fork_many(struct request *request, struct error *error)
{
    struct vm *forks[FORK_LIMIT] = {0};
    if (!vm_fork_many(request->vm, request->body, &request->caller, forks, error))
        return false;
    json_t *descriptions = json_array();
    for (size_t i = 0; i < FORK_LIMIT && forks[i]; i++) {
        json_array_append_new(descriptions, vm_describe(forks[i]));
        vm_release(forks[i]);
    }
    return reply_json(request, 201, json_pack("{so}", "vms", descriptions));
}

bool handle_vm_clone(struct request *request, struct error *error)
{
    return reply_copy(request, vm_clone(request->vm, request->body, error));
}

bool handle_vm_verify(struct request *request, struct error *error)
{
    return reply_json(request, 200, vm_verify(request->vm, error));
}

bool handle_vm_export(struct request *request, struct error *error)
{
    if (!request_reserve(request, EXPORT_MEMORY, error))
        return false;
    reply_begin(request, TYPE_BYTES);
    bool is_ova = !strcmp(text_member(request->query, "format", ""), "ova");
    return (is_ova ? vm_export_ova : vm_export)(request->vm, &request->caller, error);
}

static int64_t body_read(void *request, void *data, size_t size)
{
    return request_read(request, data, size);
}

static bool memory_count(void *request, size_t size, struct error *error)
{
    return request_reserve(request, size, error);
}

/* Consumes the notes. NULL if there is no VM. */
static json_t *import_describe(struct vm *vm, json_t *notes)
{
    json_t *description = vm ? vm_describe(vm) : NULL;
    if (description && json_array_size(notes))
        json_object_set(description, "warnings", notes);
    json_decref(notes);
    return description;
}

bool handle_vm_import(struct request *request, struct error *error)
{
    struct import_request import = {text_member(request->query, "name", NULL),
                                    request->principal.role == ROLE_ADMIN, body_read, request,
                                    .reserve = memory_count};
    json_t *notes = json_array();
    request->vm = vm_import_upload(request->service, &import, &request->caller, notes, error);
    return reply_json(request, 201, import_describe(request->vm, notes));
}

bool handle_appliance_import(struct request *request, struct error *error)
{
    json_t *source = request->body;
    if (!json_object_get(source, "file") == !json_object_get(source, "url"))
        return error_set(error, ERR_INVALID_FIELD,
                         "an appliance needs exactly one of file and url");
    if (json_object_get(source, "checksum") && !json_object_get(source, "url"))
        return error_set(error, ERR_INVALID_FIELD, "checksum is for a download, so it needs url");
    if (!request_reserve(request, APPLIANCE_MEMORY, error))
        return false;
    struct import_request import = {text_member(source, "name", NULL),
                                    .is_privileged = request->principal.role == ROLE_ADMIN};
    json_t *notes = json_array();
    progress_begin(request);
    request->vm =
        vm_import_appliance(request->service, &import, source, &request->caller, notes, error);
    return progress_end(request, 201, import_describe(request->vm, notes));
}

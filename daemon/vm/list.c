/* All the VMs at once. Each keeps its last entry, so a listing costs only what has changed. */
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "daemon/vm/internal.h"

static struct vm_facts facts_of(const struct vm *vm)
{
    return (struct vm_facts){vm->record, vm->status, vm->watch, vm->activity, vm->is_quiesced};
}

static bool facts_are_current(const struct vm *vm, const struct vm_facts *facts)
{
    struct vm_facts now = facts_of(vm);
    return memcmp(&now, facts, sizeof now) == 0 && !vm->is_recovering;
}

static json_t *entry_renew(struct vm *vm)
{
    service_lock(vm->service);
    struct vm_facts facts = facts_of(vm);
    /* The entry keeps the record and status alive, so that their addresses cannot be reused. */
    json_t *entry = json_pack("[nnOO?]", facts.record, facts.status);
    service_unlock(vm->service);
    json_t *description = vm_describe(vm);
    char *text = json_dumps(description, JSON_COMPACT);
    json_array_set_new(entry, VM_ENTRY_DESCRIPTION, description);
    json_array_set_new(entry, VM_ENTRY_TEXT, json_string_nocheck(text ? text : "{}"));
    free(text);
    service_lock(vm->service);
    /* An activity may have come and gone meanwhile. */
    if (facts_are_current(vm, &facts) &&
        !strcmp(text_member(description, "state", ""), vm_shown_state(vm))) {
        json_decref(vm->entry);
        vm->entry = json_incref(entry);
        vm->listed = facts;
    }
    service_unlock(vm->service);
    return entry;
}

json_t *vms_list(struct service *service)
{
    json_t *entries = json_array();
    service_lock(service);
    size_t count = 0;
    for (const struct vm *vm = service->vms; vm; vm = vm->next)
        count++;
    struct vm **changed = calloc(count + 1, sizeof(struct vm *));
    for (struct vm *vm = service->vms; changed && vm; vm = vm->next) {
        bool is_current = facts_are_current(vm, &vm->listed);
        vm->references += !is_current;
        changed[json_array_size(entries)] = is_current ? NULL : vm;
        json_array_append(entries, is_current ? vm->entry : json_null());
    }
    service_unlock(service);
    for (size_t i = 0; changed && i < count; i++) {
        if (changed[i]) {
            json_array_set_new(entries, i, entry_renew(changed[i]));
            vm_release(changed[i]);
        }
    }
    free(changed);
    return entries;
}

json_t *vms_describe(struct service *service)
{
    json_t *list = vms_list(service);
    for (size_t i = 0; i < json_array_size(list); i++)
        json_array_set(list, i, json_array_get(json_array_get(list, i), VM_ENTRY_DESCRIPTION));
    return list;
}

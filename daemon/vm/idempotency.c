/* Which call made a VM, so that the same call sent again can be told from a new one. */
#include <string.h>

#include "common/text.h"
#include "daemon/vm/internal.h"

bool vm_set_idempotency_key(struct vm *vm, const char *fingerprint, struct error *error)
{
    if (!vm_lock(vm, VM_USABLE, "change", error))
        return false;
    bool ok = vm_commit(vm, json_pack("{ss}", "made_by", fingerprint), error);
    vm_unlock(vm);
    return ok;
}

bool vm_has_idempotency_key(struct vm *vm, const char *fingerprint)
{
    service_lock(vm->service);
    bool is_same = strcmp(text_member(vm->record, "made_by", ""), fingerprint) == 0;
    service_unlock(vm->service);
    return is_same;
}

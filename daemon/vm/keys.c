/* Types on a VM's keyboard. The worker keeps the pace; this waits until the guest has read all. */
#include "common/members.h"
#include "daemon/vm/internal.h"

enum { POLL_MS = 20, PATIENCE_S = 30 };

/* The number of strokes that are still waiting, or -1. */
static int64_t keys_ask(struct vm *vm, json_t *arguments, struct error *error)
{
    json_t *reply = vm_call_worker(vm, "type into", "keys", arguments, error);
    int64_t waiting = reply ? member_number(reply, "waiting") : -1;
    json_decref(reply);
    return waiting;
}

bool vm_type_keys(struct vm *vm, const char *text, bool literal, struct caller *caller,
                  struct error *error)
{
    vm->is_touched = true;
    int64_t waiting;
    for (;; uv_sleep(POLL_MS)) {
        waiting = keys_ask(vm, json_pack("{ss sb}", "text", text, "literal", literal), error);
        if (waiting >= 0 || !vm_was_quiesced(vm, error) || caller->is_gone(caller))
            break;
    }

    for (uint64_t progress = uv_hrtime(); waiting > 0;) {
        if (caller->is_gone(caller) || uv_hrtime() - progress > PATIENCE_S * NS_PER_S) {
            keys_ask(vm, json_pack("{sb}", "cancel", true), error);
            return error_set(error, ERR_TIMED_OUT,
                             "VM %s took no input for %d s, so the last %d keys were dropped; its "
                             "guest may lack a PS/2 driver",
                             vm->name, PATIENCE_S, (int)waiting);
        }
        uv_sleep(POLL_MS);
        int64_t before = waiting;
        waiting = keys_ask(vm, json_object(), error);
        progress = waiting == before ? progress : uv_hrtime();
    }
    return waiting == 0;
}

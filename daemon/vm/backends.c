/* Gives a worker its network and shared folders. */
#include "daemon/boot/backends.h"
#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/network.h"
#include "daemon/vm/internal.h"
#include "host/confine.h"
#include "vmm/worker/worker.h"

enum { STATUS_TIMEOUT_MS = 1000, PROTOCOL_WITH_PROXIES = 3 };

bool shares_proxy(struct vm *vm, json_t *settings, const struct machine_backends *backends,
                  struct error *error)
{
    service_lock(vm->service);
    int worker = vm->pid;
    bool is_old = vm->status && member_number(vm->status, "protocol") < PROTOCOL_WITH_PROXIES;
    service_unlock(vm->service);
    if (backends->share_count && is_old && !host_old_workers_take_proxies())
        return error_set(error, ERR_WORKER_TOO_OLD,
                         "the VM has shares and runs on an older Berth, so save and restore it "
                         "first");
    for (unsigned i = 0; i < backends->share_count; i++) {
        const struct machine_share *share = &backends->shares[i];
        json_t *given = backends_mount_at(settings, i);
        const char *volume = text_member(given, "name", NULL);
        if (!host_folder_proxy(share->folder, share->read_only, volume != NULL, worker, error))
            return error_prefix(error, "cannot share %s",
                                volume ?: text_member(given, "folder", ""));
    }
    return true;
}

/* Users are shown the status from the watch stream, so wait until that has the new ports. */
static void ports_await(struct vm *vm, json_t *ports)
{
    uint64_t deadline = uv_hrtime() + STATUS_TIMEOUT_MS * NS_PER_MS;
    service_lock(vm->service);
    while (ports && vm->watch && !json_equal(ports, json_object_get(vm->status, "ports")) &&
           service_wait(vm->service, deadline))
        continue;
    service_unlock(vm->service);
}

bool vm_send_backends(struct vm *vm, const struct machine_backends *backends, struct error *error)
{
    json_t *reply = worker_set_backends(vm->socket.text, backends, error);
    ports_await(vm, json_object_get(reply, "ports"));
    return supervisor_take_reply(vm, reply, error);
}

bool vm_set_backends(struct vm *vm, json_t *settings, struct error *error)
{
    vm_assert_locked(vm);
    vm->is_touched = true;
    struct machine_backends backends = {0};
    struct host_files opened = {0};
    bool ok = backends_configure(vm->service, settings, &backends, &opened, error);
    network_configure_addresses(settings, vm->record, &backends);
    if (ok && vm_current_state(vm) & VM_LIVE)
        ok = shares_proxy(vm, settings, &backends, error) && vm_send_backends(vm, &backends, error);
    host_files_close(&opened);
    return ok;
}

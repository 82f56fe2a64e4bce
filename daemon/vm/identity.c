/* What a copy has to be told from inside. It is an ordinary command, so every agent can do it. */

#include "common/text.h"
#include "daemon/vm/agent.h"
#include "daemon/vm/internal.h"

/* The first part starts no program: a fork's first command waits for it. cloud-init, where there
 * is one, makes new SSH keys by itself when it sees a new instance. */
static const char script[] =
    "echo \"$1\" >/proc/sys/kernel/hostname\n"
    "[ ! -f /etc/hostname ] || echo \"$1\" >/etc/hostname\n"
    "[ ! -f /etc/hosts ] || echo \"127.0.1.1 $1\" >>/etc/hosts\n"
    "[ \"$3\" = all ] || exit 0\n"
    "[ ! -f /etc/machine-id ] || echo \"$2\" | tr -d - >/etc/machine-id\n"
    "set -- /etc/ssh/ssh_host_*_key\n"
    "if [ -f \"$1\" ] && [ ! -e /var/lib/cloud/instance ] && command -v ssh-keygen; then\n"
    "    rm /etc/ssh/ssh_host_*_key* && ssh-keygen -A && systemctl try-restart 'ssh*.service'\n"
    "fi\n"
    "sync\n";

bool vm_needs_identity(struct vm *vm)
{
    json_t *record = vm_record(vm);
    bool is_due = record_needs_identity(record) && !vm->has_identity;
    json_decref(record);
    return is_due;
}

bool vm_set_identity(struct vm *vm, uv_file stream, struct caller *caller, struct error *error)
{
    json_t *record = vm_record(vm);
    const char *id = record_id(record), *extent = "all";
    const char *arguments[] = {"/bin/sh", "-c", script, "sh", vm->name, id, extent, NULL};
    bool ok = guest_script_run(stream, arguments, caller, error);
    json_decref(record);
    if (ok) {
        service_lock(vm->service);
        vm->has_identity = true;
        vm_schedule_compaction(vm);
        service_unlock(vm->service);
    }
    return ok;
}

#include "daemon/vm/agent.h"
#include "daemon/vm/internal.h"

enum { AGENT_TIMEOUT_S = 30, FLUSH_TIMEOUT_S = 600 };

/* A file system that is made read-only is left clean, with no journal to replay. One that is busy
 * refuses, and has only been flushed. */
static const char disks_script[] =
    "while read -r device folder _; do\n"
    "    case $device in /dev/*)\n"
    "        [ \"$folder\" = / ] || mount -o remount,ro \"$(printf %b \"$folder\")\" 2>/dev/null\n"
    "    esac\n"
    "done </proc/mounts\n"
    "sync\n";

/* Only writes to mapped files have yet to reach a share. Nothing else needs flushing, as the VM is
 * about to be removed. */
static const char shares_script[] = "sync -f /run/berth/shares 2>/dev/null || sync";

bool vm_flush(struct vm *vm, bool is_final, struct caller *caller, struct error *error)
{
    json_t *record = vm_record(vm);
    bool has_disks = json_array_size(json_object_get(record_settings(record), "disks"));
    json_decref(record);
    const char *script = !is_final ? "sync" : has_disks ? disks_script : shares_script;
    struct agent_request request = {(const char *[]){"/bin/sh", "-c", script, NULL},
                                    .timeout_s = FLUSH_TIMEOUT_S};
    uv_file stream = vm_open_agent(vm, AGENT_TIMEOUT_S, caller, error);
    if (stream < 0)
        return false;
    int status = vm_run_command(vm, stream, &request, caller, error);
    if (status > 0)
        error_prefix(error, "`sync` failed");
    return status == 0;
}

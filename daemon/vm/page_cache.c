/* Keeps a model that is on the GPU from being saved a second time, in the guest's page cache. */
#include <stdlib.h>

#include "common/members.h"
#include "daemon/vm/agent.h"
#include "daemon/vm/internal.h"
#include "daemon/vm/poll.h"
#include "vmm/worker/worker.h"

enum { LEAST_GPU_MEMORY = 256 << 20, SCRIPT_LIMIT = 64 << 10 };
enum { CONNECT_TIMEOUT_S = 2, SCRIPT_TIMEOUT_S = 60 };

static bool has_much_on_gpu(struct vm *vm)
{
    service_lock(vm->service);
    bool runs_with_gpu = vm_state(vm) == VM_RUNNING && json_object_get(vm->status, "gpu");
    service_unlock(vm->service);
    struct error silence;
    json_t *stats =
        runs_with_gpu ? worker_call(vm->socket.text, "stats", NULL, NULL, &silence) : NULL;
    int64_t used = member_number(json_object_get(stats, "counters"), "gpu_memory");
    json_decref(stats);
    return used >= LEAST_GPU_MEMORY;
}

void vm_trim_page_cache(struct vm *vm)
{
    if (!has_much_on_gpu(vm))
        return;
    struct error error;
    size_t size;
    struct path path = service_data_path(vm->service, "seed/trim-cache.sh");
    char *script = file_load(path.text, SCRIPT_LIMIT, &size, &error);
    uv_file stream =
        script ? vm_try_agent_unprepared(vm, deadline_after(CONNECT_TIMEOUT_S), &error) : -1;
    struct agent_request request = {(const char *[]){"/bin/sh", "-c", script, NULL},
                                    .timeout_s = SCRIPT_TIMEOUT_S};
    if (stream < 0 || vm_run_command(vm, stream, &request, NULL, &error) != 0)
        error_log(&error, "VM %s is saved with its page cache", vm->name);
    free(script);
}

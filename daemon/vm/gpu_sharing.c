#include "daemon/vm/gpu_sharing.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/store/checkpoint.h"
#include "daemon/store/states.h"
#include "daemon/vm/internal.h"
#include "vmm/worker/worker.h"

/* The key is the inode and time of the state file, to which all forks of a snapshot link. An id
 * inside that file would not do, as an imported archive could forge it. */
static bool key_make(struct vm *vm, struct machine_gpu *gpu, struct error *error)
{
    uv_stat_t status;
    if (!file_stat(vm_path(vm, state_file(checkpoint_state(vm->record))).text, &status, error))
        return false;
    snprintf(gpu->share_key, sizeof gpu->share_key, "%" PRIu64 " %ld.%09ld", status.st_ino,
             status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    return true;
}

static bool is_being_loaded(const struct service *service, const char *key)
{
    for (const struct vm *other = service->vms; other; other = other->next)
        if (other->loading_share_key && strcmp(other->loading_share_key, key) == 0)
            return true;
    return false;
}

/* Waits until no sibling is loading this state, and returns the sockets of the workers that have
 * its GPU memory. The VM then counts as loading, so that later siblings wait for it. */
static json_t *lenders_await(struct vm *vm, const char *key)
{
    json_t *sockets = json_array();
    service_lock(vm->service);
    while (is_being_loaded(vm->service, key))
        service_wait(vm->service, 0);
    vm->loading_share_key = key;
    for (const struct vm *other = vm->service->vms; other; other = other->next)
        if (strcmp(text_member(other->status, "gpu_share_key", ""), key) == 0)
            json_array_append_new(sockets, json_string_nocheck(other->socket.text));
    service_unlock(vm->service);
    return sockets;
}

static void siblings_release(struct vm *vm)
{
    service_lock(vm->service);
    vm->loading_share_key = NULL;
    service_notify(vm->service);
    service_unlock(vm->service);
}

/* Every sibling is asked, because each stops sharing the parts that it has written to. */
bool gpu_sharing_begin(struct vm *vm, struct machine_config *config, struct error *error)
{
    struct machine_gpu *gpu = &config->gpu;
    if (!key_make(vm, gpu, error))
        return false;
    json_t *sockets = lenders_await(vm, gpu->share_key);
    for (size_t i = 0; i < json_array_size(sockets); i++) {
        struct error refusal;
        if (!worker_borrow_gpu_memory(item_text(sockets, i), &gpu->borrowed, &refusal))
            error_log(&refusal, "VM %s cannot borrow a sibling's GPU memory", vm->name);
    }
    json_decref(sockets);
    if (gpu->borrowed.count)
        siblings_release(vm);
    return true;
}

void gpu_sharing_end(struct vm *vm, struct machine_config *config)
{
    struct gpu_shares *borrowed = &config->gpu.borrowed;
    while (borrowed->count)
        file_close(borrowed->items[--borrowed->count].file);
    if (*config->gpu.share_key)
        siblings_release(vm);
}

/* The files of a VM's saved state. They stay while the restored VM runs: its memory is mapped from
 * them, damage may yet be found in them, and the next save adds only what has changed. */
#include <stdio.h>

#include "daemon/settings.h"
#include "daemon/vm_private.h"
#include "vmm/worker.h"

#define SAVED_STATE "saved.state"
#define SAVED_MEMORY "saved.memory"

enum { LAYERS_BEFORE_FULL_SAVE = 8 };

static struct path layer_path(const struct vm *vm, unsigned index)
{
    char name[32];
    snprintf(name, sizeof name, SAVED_MEMORY ".%u", index);
    return vm_path(vm, index ? name : SAVED_MEMORY);
}

static void files_remove(struct vm *vm, unsigned first_layer)
{
    struct error ignored; /* the next save tries again */
    file_remove(vm_path(vm, SAVED_STATE).text, &ignored);
    for (unsigned i = first_layer; i < MACHINE_MAX_MEMORY_LAYERS; i++)
        file_remove(layer_path(vm, i).text, &ignored);
}

void vm_remove_saved_files(struct vm *vm)
{
    files_remove(vm, 0);
}

bool vm_open_saved_files(struct vm *vm, struct machine_saved *saved, struct host_files *files,
                         struct error *error)
{
    saved->state = file_open(vm_path(vm, SAVED_STATE).text, UV_FS_O_RDONLY, error);
    if (saved->state < 0)
        return false;
    files->files[files->count++] = saved->state;
    do {
        uv_file layer = file_open(layer_path(vm, saved->layer_count).text, UV_FS_O_RDONLY, error);
        if (layer < 0)
            return false;
        saved->layers[saved->layer_count++] = files->files[files->count++] = layer;
    } while (saved->layer_count < MACHINE_MAX_MEMORY_LAYERS &&
             file_exists(layer_path(vm, saved->layer_count).text));
    return true;
}

/* All that the worker has mapped, or none once the later ones outweigh the first: by then much of
 * what they hold is dead. */
static unsigned layers_to_keep(struct vm *vm, json_t *status)
{
    unsigned count = (unsigned)setting_number(status, "memory_layers");
    int64_t balance = 0;
    for (unsigned i = 0; i < count; i++) {
        uv_stat_t file;
        if (!file_stat(layer_path(vm, i).text, &file, &(struct error){0}))
            return 0;
        balance += i == 0 ? (int64_t)file.st_size : -(int64_t)file.st_size;
    }
    return balance > 0 && count < LAYERS_BEFORE_FULL_SAVE ? count : 0;
}

/* New files, never truncated ones: the worker may still have the last ones mapped. */
static bool files_write(struct vm *vm, unsigned kept, struct error *error)
{
    files_remove(vm, kept);
    int flags = UV_FS_O_RDWR | UV_FS_O_CREAT | UV_FS_O_EXCL;
    uv_file state = file_open(vm_path(vm, SAVED_STATE).text, flags, error);
    uv_file memory = state < 0 ? -1 : file_open(layer_path(vm, kept).text, flags, error);
    bool ok = memory >= 0 &&
              supervisor_catch_up(vm, worker_save(vm->socket.text, state, memory, kept > 0, error));
    file_close(state);
    file_close(memory);
    return ok;
}

bool vm_write_saved_files(struct vm *vm, struct error *error)
{
    /* No file goes before it has been checked, and a damaged one stays. */
    json_t *status = worker_call(vm->socket.text, "verify", NULL, NULL, error);
    bool ok = status && files_write(vm, layers_to_keep(vm, status), error);
    if (status && !ok)
        vm_remove_saved_files(vm);
    json_decref(status);
    return ok;
}

/* Holds room on the host's disk for one more copy of a VM's record. */
#include <stdlib.h>

#include "daemon/snapshots/internal.h"
#include "daemon/store/drives.h"

#define RESERVE_FILE "reserve"

enum { RESERVE_UNIT = 64 << 10 };

bool vm_spend_reserve(struct vm *vm)
{
    struct error error;
    struct path path = vm_path(vm, RESERVE_FILE);
    if (!file_exists(path.text))
        return false;
    if (file_remove(path.text, &error))
        return true;
    error_log(&error, "cannot free the reserve of VM %s", vm->name);
    return false;
}

/* The bytes are random, or the file system might compress them away. */
static bool reserve_write(const char *path, size_t size, struct error *error)
{
    uv_file file = file_open(path, UV_FS_O_WRONLY | UV_FS_O_CREAT, error);
    if (file < 0)
        return false;
    char *bytes = malloc(size);
    int result = bytes ? uv_random(NULL, NULL, bytes, size, 0, NULL) : UV_ENOMEM;
    if (result == 0)
        result = file_write(file, bytes, size);
    free(bytes);
    file_close(file);
    return file_check(result, "write", path, error);
}

/* Only removing a snapshot, or a VM with writes to merge, has to write a record first. */
void vm_keep_reserve(struct vm *vm)
{
    if (!record_checkpoint(vm->record, 1) && !record_owns_any_file(vm->record)) {
        vm_spend_reserve(vm);
        return;
    }
    struct error error;
    uint64_t wanted = layer_space(vm->folder.text, RECORD_FILE) + RESERVE_UNIT;
    if (layer_space(vm->folder.text, RESERVE_FILE) < wanted &&
        !reserve_write(vm_path(vm, RESERVE_FILE).text, wanted + RESERVE_UNIT, &error))
        error_log(&error, "cannot keep a reserve for VM %s", vm->name);
}

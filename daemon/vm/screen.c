#include "daemon/vm/internal.h"
#include "vmm/worker/worker.h"

enum { MAX_PNG_SIZE = 64 << 20 };

char *vm_screenshot(struct vm *vm, size_t *size, struct error *error)
{
    struct path folder;

    if (!vm_require(vm, VM_LIVE, "take a screenshot of", error) ||
        !service_scratch(vm->service, &folder, error))
        return NULL;
    struct path path = path_join(folder.text, "screen.png");
    struct host_files files = {.count = 1};
    files.files[0] = file_open(path.text, UV_FS_O_RDWR | UV_FS_O_CREAT, error);
    json_t *reply =
        files.files[0] < 0 ? NULL : worker_call(vm->socket.text, "screenshot", NULL, &files, error);
    file_close(files.files[0]);
    char *png = reply ? file_load(path.text, MAX_PNG_SIZE, size, error) : NULL;
    json_decref(reply);
    file_remove(folder.text, &(struct error){0});
    return png;
}

/* Calls to a live VM's worker that change no record, and so need no lock. */
#include <string.h>

#include "common/text.h"
#include "daemon/store/folders.h"
#include "daemon/vm/internal.h"
#include "vmm/worker/worker.h"

enum { MAX_PNG_SIZE = 64 << 20 };

json_t *vm_call_worker(struct vm *vm, const char *verb, const char *call, json_t *arguments,
                       struct error *error)
{
    if (vm_require(vm, VM_LIVE, verb, error))
        return worker_call(vm->socket.text, call, arguments, NULL, error);
    json_decref(arguments);
    return NULL;
}

uv_file vm_open_stream(struct vm *vm, const char *verb, const char *call, json_t *arguments,
                       struct error *error)
{
    if (!vm_require(vm, VM_LIVE, verb, error)) {
        json_decref(arguments);
        return -1;
    }
    if (strcmp(call, "console") == 0)
        vm->is_touched = true;
    uv_file stream;
    json_t *reply = worker_open_stream(vm->socket.text, call, arguments, NULL, &stream, error);
    if (!reply)
        return -1;
    json_decref(reply);
    return stream;
}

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
    store_discard_scratch(folder.text);
    return png;
}

char *vm_read_screen(struct vm *vm, struct error *error)
{
    json_t *screen = vm_call_worker(vm, "read the screen of", "read_screen", NULL, error);
    const char *shown = text_member(screen, "text", NULL);
    char *text = shown ? strdup(shown) : NULL;
    if (screen && !text)
        error_set(error, ERR_NO_SCREEN,
                  "the guest's screen is not in a text mode; take a picture of it");
    json_decref(screen);
    return text;
}

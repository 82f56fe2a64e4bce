/* `berth import`, from the stream to the VM's record and its removal. An input is a change to the
 * packed stream, a manifest up to a NUL, and pieces of files; the checksums are added here. */
#include <xxhash.h>
#include <zstd.h>

#include "common/text.h"
#include "daemon/reconcile.h"
#include "daemon/service/configuration.h"
#include "daemon/snapshots/snapshots.h"
#include "daemon/store/archive.h"
#include "devices/gpu/wire.h"
#include "tests/fuzz/support/input.h"

static struct service service;

static void piece_add(struct wire_bytes *out, uint64_t offset, struct input bytes)
{
    struct archive_piece piece = {offset, bytes.size,
                                  XXH3_64bits_withSeed(bytes.bytes, bytes.size, offset)};
    wire_bytes_add(out, &piece, sizeof piece);
    wire_bytes_add(out, bytes.bytes, bytes.size);
}

static uint8_t *archive_make(struct input input, size_t *size)
{
    const struct archive_header header = {ARCHIVE_MAGIC, ARCHIVE_VERSION, 0};
    struct wire_bytes plain = {0};

    piece_add(&plain, 0, input_take(&input, strnlen((const char *)input.bytes, input.size)));
    input_take(&input, 1);
    while (input.size) {
        uint64_t offset = input_number(&input, 4);
        piece_add(&plain, offset, input_piece(&input, 1));
    }
    size_t room = ZSTD_compressBound(plain.size);
    uint8_t *archive = memcpy(malloc(sizeof header + room), &header, sizeof header);
    *size =
        sizeof header + ZSTD_compress(archive + sizeof header, room, plain.bytes, plain.size, 1);
    wire_bytes_free(&plain);
    return archive;
}

static int64_t archive_read(void *archive, void *data, size_t size)
{
    struct input piece = input_take(archive, size);
    memcpy(data, piece.bytes, piece.size);
    return (int64_t)piece.size;
}

static void path_check(const struct vm *vm, const json_t *holder, const char *key)
{
    const char *path = text_member(holder, key, NULL);
    require(!path || (strstr(path, vm->folder.text) == path && !strstr(path, "/../")),
            "an imported VM names a file outside its folder");
}

static void host_stays_closed(const struct vm *vm, const json_t *settings)
{
    json_t *disks = json_object_get(settings, "disks");

    path_check(vm, settings, "kernel");
    path_check(vm, settings, "initrd");
    for (size_t i = 0; i < json_array_size(disks); i++)
        path_check(vm, json_array_get(disks, i), "file");
    require(!json_array_size(json_object_get(settings, "shares")) &&
                !json_array_size(json_object_get(settings, "allow_host")) &&
                !json_array_size(json_object_get(settings, "join")) &&
                !json_array_size(json_object_get(settings, "publish")) &&
                !json_object_get(settings, "allow_backing"),
            "an imported VM opens the host");
}

static void import_try(struct input input)
{
    uint32_t place = input_number(&input, 2), change = input_number(&input, 1);
    struct input stream;
    struct error error;

    if (!*service.folder.text) {
        struct path folder = path_join(scratch_folder(), "state");
        require(service_open(&service, folder.text,
                             configuration_read(folder.text, (char *[]){NULL}, &error), &error),
                error.message);
        require(reconciler_open(&service, &error), error.message);
    }
    uint8_t *archive = archive_make(input, &stream.size);
    archive[place % stream.size] ^= change;
    stream.bytes = archive;
    struct vm *vm = vm_import(
        &service, &(struct import_request){.read = archive_read, .context = &stream}, &error);
    free(archive);
    if (!vm)
        return;
    json_t *description = vm_describe(vm);
    host_stays_closed(vm, description);
    json_decref(description);
    require(vm_remove(vm, true, NULL, &error), error.message);
    vm_release(vm);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    run_unprivileged(import_try, (struct input){bytes, size});
    return 0;
}

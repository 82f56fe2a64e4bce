/* Makes a VM of another program's. Its disks become files in the VM's own folder, as those of an
 * archive do. */
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/appliances/appliance.h"
#include "daemon/images/packed.h"
#include "daemon/snapshots/import.h"
#include "daemon/snapshots/internal.h"
#include "daemon/store/archive.h"
#include "daemon/store/layers.h"
#include "daemon/store/manifest.h"

struct conversion {
    struct appliance *appliance;
    struct layer_name disks[APPLIANCE_MAX_DISKS], variables;
};

static bool files_copy(const struct import *import, json_t *record, const char *folder,
                       struct error *error)
{
    const struct conversion *conversion = import->source;
    struct appliance *appliance = conversion->appliance;
    for (unsigned i = 0; i < appliance->disk_count; i++)
        if (!appliance_copy_disk(appliance, i, path_join(folder, conversion->disks[i].text).text,
                                 error))
            return false;
    if (*conversion->variables.text &&
        !appliance_copy_variables(appliance, path_join(folder, conversion->variables.text).text,
                                  error))
        return false;
    return import_complete(import, record, folder, error);
}

static json_t *manifest_make(struct conversion *conversion)
{
    struct appliance *appliance = conversion->appliance;
    json_t *settings = appliance->settings;
    bool has_boot_disk = !appliance->disks[0].is_cdrom;
    if (has_boot_disk) {
        conversion->disks[0] = (struct layer_name){IMAGE_DISK};
        json_object_update_new(settings, json_pack("{ss ss}", "image", "imported", "controller",
                                                   appliance->disks[0].controller));
    }
    for (unsigned i = has_boot_disk; i < appliance->disk_count; i++) {
        const struct appliance_disk *disk = &appliance->disks[i];
        conversion->disks[i] = layer_name_new("copy");
        json_array_append_new(member_array(settings, "disks"),
                              json_pack("{ss ss ss sb sb}", "file", conversion->disks[i].text,
                                        "format", "raw", "controller", disk->controller, "cdrom",
                                        disk->is_cdrom, "readonly", disk->is_cdrom));
    }
    if (*appliance->variables.text)
        conversion->variables = layer_name_new("vars");
    return manifest_create(appliance->name, appliance->id.text, settings,
                           has_boot_disk ? IMAGE_DISK : NULL,
                           *conversion->variables.text ? conversion->variables.text : NULL);
}

static void notes_complete(const struct appliance *appliance, bool is_privileged, json_t *notes)
{
    json_t *settings = appliance->settings;
    json_array_extend(notes, appliance->notes);
    if (!is_privileged && json_object_get(settings, "publish"))
        json_array_append_new(notes,
                              json_string("its port forwards: left out, as they are for admins"));
    if (!*appliance->variables.text && !strcmp(text_member(settings, "firmware", ""), "uefi"))
        json_array_append_new(notes,
                              json_string("UEFI's boot entries: they did not come along, so it "
                                          "starts the disk's EFI/BOOT/BOOTX64.EFI"));
}

static struct vm *appliance_take(struct appliance *appliance, const struct import_request *request,
                                 json_t *notes, struct error *error)
{
    struct conversion conversion = {.appliance = appliance};
    struct import import = {appliance->service, request, NULL, files_copy, &conversion};
    struct vm *vm = NULL;
    if (appliance_read(appliance, error)) {
        import.manifest = manifest_make(&conversion);
        vm = vm_unpack(&import, error);
    }
    if (vm)
        notes_complete(appliance, request->is_privileged, notes);
    else
        appliance_fail(appliance, error);
    json_decref(import.manifest);
    return vm;
}

struct vm *vm_import_appliance(struct service *service, const struct import_request *request,
                               json_t *source, struct caller *caller, json_t *notes,
                               struct error *error)
{
    if (request->name && !vm_name_is_free(service, request->name, error))
        return NULL;
    struct appliance *appliance = appliance_create(service, source, caller, error);
    struct vm *vm = appliance ? appliance_take(appliance, request, notes, error) : NULL;
    appliance_destroy(appliance);
    return vm;
}

/* A request's body, of which the start has been looked at. */
struct upload {
    const struct import_request *request;
    size_t size, used;
    char start[64 << 10];
};

static int64_t upload_read(void *context, void *data, size_t size)
{
    struct upload *upload = context;
    if (upload->used == upload->size)
        return upload->request->read(upload->request->context, data, size);
    size = size < upload->size - upload->used ? size : upload->size - upload->used;
    memcpy(data, upload->start + upload->used, size);
    upload->used += size;
    return (int64_t)size;
}

static bool upload_reserve(void *context, size_t size, struct error *error)
{
    const struct import_request *request = ((struct upload *)context)->request;
    return !request->reserve || request->reserve(request->context, size, error);
}

static int64_t upload_read_or_fail(void *upload, void *data, size_t size, struct error *error)
{
    int64_t count = upload_read(upload, data, size);
    if (count < 0)
        error_set(error, ERR_TIMED_OUT, "the upload was cut off");
    return count;
}

static void start_fill(struct upload *upload, size_t wanted)
{
    const struct import_request *request = upload->request;
    for (int64_t count = 1; count > 0 && upload->size < wanted;) {
        count =
            request->read(request->context, upload->start + upload->size, wanted - upload->size);
        upload->size += count > 0 ? (size_t)count : 0;
    }
}

/* The start alone tells whether the rest is worth storing. */
static bool upload_store(struct upload *upload, const char *path, struct error *error)
{
    start_fill(upload, sizeof upload->start);
    if (!file_replace(path, upload->start, upload->size, error))
        return false;
    if (!file_is_packed(path))
        return error_set(
            error, ERR_DAMAGED_ARCHIVE,
            "this is no OVA, Vagrant box or file that `berth export` wrote; send a .ovf "
            "or .vbox file with its folder, as a tar or zip archive, and a disk to "
            "`berth image import`");
    return sparse_store(path, upload_read_or_fail, upload, error);
}

struct vm *vm_import_upload(struct service *service, const struct import_request *request,
                            struct caller *caller, json_t *notes, struct error *error)
{
    if (request->name && !vm_name_is_free(service, request->name, error))
        return NULL;
    struct upload upload = {.request = request};
    start_fill(&upload, sizeof ARCHIVE_MAGIC);
    if (memcmp(upload.start, ARCHIVE_MAGIC, sizeof ARCHIVE_MAGIC) == 0) {
        struct import_request rest = {request->name, request->is_privileged, upload_read, &upload,
                                      .reserve = upload_reserve};
        return vm_import(service, &rest, error);
    }
    if (!upload_reserve(&upload, APPLIANCE_MEMORY, error))
        return NULL;
    struct appliance *appliance = appliance_create(service, NULL, caller, error);
    struct vm *vm = NULL;
    if (appliance && upload_store(&upload, appliance_upload(appliance).text, error))
        vm = appliance_take(appliance, request, notes, error);
    appliance_destroy(appliance);
    return vm;
}

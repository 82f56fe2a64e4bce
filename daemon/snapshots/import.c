/* The folder is filled and checked elsewhere, so that a bad or broken archive leaves nothing. */
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/snapshots/internal.h"
#include "daemon/store/archive.h"
#include "daemon/store/manifest.h"

enum { ID_LENGTH = 36 };

static bool id_is_free(struct service *service, const char *id)
{
    bool is_free = strlen(id) == ID_LENGTH;
    for (unsigned i = 0; is_free && i < ID_LENGTH; i++)
        is_free = strchr(i == 8 || i == 13 || i == 18 || i == 23 ? "-" : "0123456789abcdef", id[i]);
    service_lock(service);
    for (const struct vm *vm = service->vms; is_free && vm; vm = vm->next)
        is_free = strcmp(text_member(vm->record, "id", ""), id) != 0;
    service_unlock(service);
    return is_free;
}

/* A VM that has moved here is the one that it was. Beside its original it is a clone. */
static void identity_choose(struct service *service, json_t *record, json_t *theirs)
{
    if (id_is_free(service, text_member(theirs, "id", "")))
        member_copy(record, theirs, "id");
    else
        record_mark_as_copy(record);
}

static bool base_seal(json_t *record, const char *folder, struct error *error)
{
    json_t *files = json_object();
    record_base_files(record, files);
    bool ok = true;
    for (void *at = json_object_iter(files); ok && at; at = json_object_iter_next(files, at))
        ok = !json_object_set_new(member_object(record, "checksums"), json_object_iter_key(at),
                                  layer_checksum(folder, json_object_iter_key(at), error));
    json_decref(files);
    return ok;
}

static bool folder_fill(struct archive_reader *reader, json_t *files, json_t *record,
                        const char *folder, struct error *error)
{
    for (size_t i = 0; i < json_array_size(files); i++)
        if (!archive_read_file(reader, folder, item_text(files, i), error))
            return false;
    /* Under overlays of its own, the present can write to nothing that came in the archive. */
    json_t *present = checkpoint_copy(record);
    bool ok = archive_reader_finish(reader, error) && record_check(record, folder, error) &&
              record_continue(record, folder, present, folder, error) &&
              base_seal(record, folder, error);
    json_decref(present);
    return ok;
}

static struct vm *vm_unpack(struct service *service, const struct import_request *request,
                            struct archive_reader *reader, json_t *manifest, struct error *error)
{
    const char *name = request->name ? request->name : text_member(manifest, "name", "");
    if (!vm_name_is_free(service, name, error))
        return NULL;
    json_t *record = manifest_to_record(manifest, vm_folder_of(service, name).text,
                                        request->is_privileged, error);
    struct path folder;
    struct vm *vm = NULL;
    if (record && service_scratch(service, &folder, error)) {
        json_object_update_new(record, vm_record_begin(json_object_get(record, "settings")));
        if (folder_fill(reader, json_object_get(manifest, "files"), record, folder.text, error)) {
            identity_choose(service, record, json_object_get(manifest, "record"));
            vm = vm_enter(service, name, folder.text, record, error);
        }
        if (!vm)
            file_remove(folder.text, &(struct error){0});
    }
    json_decref(record);
    return vm;
}

struct vm *vm_import(struct service *service, const struct import_request *request,
                     struct error *error)
{
    if (request->name && !vm_name_is_free(service, request->name, error))
        return NULL;
    json_t *manifest = NULL;
    struct archive_reader *reader = archive_reader_open(request, &manifest, error);
    struct vm *vm = reader ? vm_unpack(service, request, reader, manifest, error) : NULL;
    archive_reader_close(reader);
    json_decref(manifest);
    if (vm) {
        vm_compact(vm, true);
        vm_unlock(vm);
    }
    return vm;
}

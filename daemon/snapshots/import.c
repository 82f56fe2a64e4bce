/* Makes a VM from an archive or an artifact. Its folder is filled and checked in the scratch
 * folder, so that a bad or broken archive leaves nothing. */
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/settings.h"
#include "daemon/images/artifact/artifact.h"
#include "daemon/snapshots/import.h"
#include "daemon/snapshots/internal.h"
#include "daemon/snapshots/needs.h"
#include "daemon/store/archive.h"
#include "daemon/store/checkpoint.h"
#include "daemon/store/checksums.h"
#include "daemon/store/folders.h"
#include "daemon/store/manifest.h"
#include "daemon/store/verify.h"

enum { ID_LENGTH = 36 };

static bool field_names_paths(const struct field *field)
{
    for (const struct field *member = field->members; member && member->name; member++)
        if (field_names_paths(member))
            return true;
    return field->kind == FIELD_PATH || field->kind == FIELD_NAME_OR_PATH;
}

static bool field_is_imported(const struct field *field, bool is_privileged)
{
    const char *name = field->name;
    if (!strcmp(name, "kernel") || !strcmp(name, "initrd") || !strcmp(name, "disks") ||
        !strcmp(name, "image"))
        return true; /* their files have come along */
    if (!strcmp(name, "allow_host") || !strcmp(name, "volumes") || !strcmp(name, "ttl") ||
        !strcmp(name, "autostart") || !strcmp(name, "join"))
        return false;
    return !field_names_paths(field) && (is_privileged || !field->is_privileged);
}

/* Nothing in an archive opens this host to the guest, or the guest to other hosts. */
static json_t *settings_import(const void *context, json_t *given, struct error *error)
{
    const struct import_request *request = context;
    json_t *ports = json_object_get(given, "publish");
    for (size_t i = 0; i < json_array_size(ports); i++)
        json_object_del(json_array_get(ports, i), "host_address");
    /* The image's name is only shown, and a path of the other host would mislead. */
    struct error no_name;
    if (json_object_get(given, "image") &&
        !name_check("", text_member(given, "image", ""), &no_name))
        json_object_set_new(given, "image", json_string("imported"));
    for (const struct field *field = settings_fields; field->name; field++)
        if (!field_is_imported(field, request->is_privileged))
            json_object_del(given, field->name);
    return settings_create(given, error);
}

static bool id_is_free(struct service *service, const char *id)
{
    bool is_free = strlen(id) == ID_LENGTH;
    for (unsigned i = 0; is_free && i < ID_LENGTH; i++)
        is_free = strchr(i == 8 || i == 13 || i == 18 || i == 23 ? "-" : "0123456789abcdef", id[i]);
    service_lock(service);
    for (const struct vm *vm = service->vms; is_free && vm; vm = vm->next)
        is_free = strcmp(record_id(vm->record), id) != 0;
    service_unlock(service);
    return is_free;
}

/* A VM that has moved here keeps its identity. Beside its original, it is a copy. */
static void identity_choose(struct service *service, json_t *record, const char *id, bool is_copy)
{
    if (!is_copy && id_is_free(service, id))
        record_set_id(record, id);
    else
        record_set_needs_identity(record, true);
}

static bool folder_fill(const struct import *import, json_t *record, const char *folder,
                        struct error *error)
{
    if (!import->fill(import, record, folder, error))
        return false;
    /* New overlays keep the guest from writing to anything that came in the archive. */
    json_t *current = checkpoint_copy(record);
    bool ok = record_continue(record, folder, current, folder, record_settings(current), error);
    json_decref(current);
    return ok && record_seal_base(record, folder, error);
}

/* A saved state suits every engine. */
static bool changes_apply(json_t *record, json_t *changes, struct error *error)
{
    if (!changes)
        return true;
    json_t *others = json_copy(changes);
    json_object_del(others, "engine");
    bool changes_machine = settings_need_stopped(others);
    json_decref(others);
    if (changes_machine)
        return error_set(
            error, ERR_INVALID_FIELD,
            "a VM from a registry keeps its machine; only its engine, ports, networks, "
            "rules, shares, volumes, labels and times can differ");
    json_t *settings = settings_change(record_settings(record), changes, error);
    if (settings)
        record_set_settings(record, settings);
    json_decref(settings);
    return settings;
}

struct vm *vm_unpack(const struct import *import, struct error *error)
{
    struct service *service = import->service;
    const struct import_request *request = import->request;
    const char *name = request->name ? request->name : manifest_name(import->manifest);
    if (json_object_get(import->manifest, "image")) {
        error_set(error, ERR_DAMAGED_ARCHIVE,
                  "it holds an image, which `berth image import` takes");
        return NULL;
    }
    if (!vm_name_is_free(service, name, error))
        return NULL;
    struct path home = vm_folder_of(service, name), folder;
    struct manifest_import rules = {home.text, settings_import, settings_of_machine, request};
    json_t *record = manifest_to_record(import->manifest, &rules, error);
    struct vm *vm = NULL;
    if (record && changes_apply(record, request->changes, error) &&
        service_scratch(service, &folder, error)) {
        if (folder_fill(import, record, folder.text, error)) {
            identity_choose(service, record, manifest_id(import->manifest), request->is_copy);
            vm = vm_install(service, name, folder.text, record, error);
        }
        if (!vm)
            store_discard_scratch(folder.text);
    }
    json_decref(record);
    if (vm) {
        vm_compact(vm, true);
        vm_unlock(vm);
    }
    return vm;
}

/* Its time to live starts only now, as a download can be long. */
bool import_complete(const struct import *import, json_t *record, const char *folder,
                     struct error *error)
{
    json_object_update_new(record,
                           record_create(record_settings(record), import->service->boot_id));
    return record_check_arrived(record, folder, error);
}

static bool archive_fill(const struct import *import, json_t *record, const char *folder,
                         struct error *error)
{
    json_t *files = manifest_files(import->manifest);
    for (size_t i = 0; i < json_array_size(files); i++)
        if (!archive_read_file(import->source, folder, item_text(files, i), error))
            return false;
    return archive_reader_finish(import->source, error) &&
           import_complete(import, record, folder, error);
}

struct vm *vm_import(struct service *service, const struct import_request *request,
                     struct error *error)
{
    if (request->name && !vm_name_is_free(service, request->name, error))
        return NULL;
    struct archive_source source = {request->read, request->context, request->reserve};
    struct import import = {service, request, .fill = archive_fill};
    import.source = archive_reader_open(&source, &import.manifest, error);
    struct vm *vm = import.source ? vm_unpack(&import, error) : NULL;
    archive_reader_close(import.source);
    json_decref(import.manifest);
    return vm;
}

static bool artifact_fill(const struct import *import, json_t *record, const char *folder,
                          struct error *error)
{
    json_t *files = manifest_files(import->manifest);
    if (!artifact_fetch_files(import->source, files, folder, LAYER_SEED, error))
        return false;
    if (import_complete(import, record, folder, error))
        return true;
    artifact_forget_files(import->source, files);
    return false;
}

static bool artifact_check(struct artifact *artifact, struct error *error)
{
    if (!artifact_fetch_manifest(artifact, error))
        return false;
    if (strcmp(artifact_type_of(artifact->manifest), ARTIFACT_TYPE_VM) != 0)
        return error_set(error, ERR_UNSUPPORTED_IMAGE,
                         "it is no VM that this Berth knows; `berth image pull` takes images");
    return needs_check(artifact->service, json_object_get(artifact->manifest, "annotations"),
                       error);
}

static struct vm *artifact_unpack(struct artifact *artifact, const struct import_request *request,
                                  struct error *error)
{
    struct import import = {artifact->service, request,
                            artifact_fetch_configuration(artifact, error), artifact_fill, artifact};
    struct vm *vm = import.manifest ? vm_unpack(&import, error) : NULL;
    json_decref(import.manifest);
    return vm;
}

struct vm *vm_pull(struct artifact *artifact, const struct import_request *request,
                   struct error *error)
{
    struct vm *vm =
        artifact_check(artifact, error) ? artifact_unpack(artifact, request, error) : NULL;
    if (!vm && artifact->doubts_cache)
        vm = artifact_unpack(artifact, request, error);
    if (!vm)
        error_prefix(error, "cannot pull %.300s", artifact->reference.text);
    return vm;
}

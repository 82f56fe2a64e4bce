/* An image as an archive or an artifact that has all of it, or as its disk alone. */
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/images/artifact/artifact.h"
#include "daemon/images/container/container.h"
#include "daemon/store/archive.h"
#include "daemon/store/chain.h"
#include "daemon/store/folders.h"
#include "host/descriptor.h"
#include "host/disk.h"

static const char *const file_names[] = {IMAGE_DISK, IMAGE_KERNEL, IMAGE_INITRD};
enum { FILE_COUNT = sizeof file_names / sizeof *file_names };

static json_t *manifest_of(json_t *image, const char *folder)
{
    json_t *manifest = json_object(), *files = member_array(manifest, "files");
    member_copy(member_object(manifest, "image"), image, "format");
    member_copy(member_object(manifest, "image"), image, "append");
    member_copy(member_object(manifest, "image"), image, "container");
    for (size_t i = 0; i < FILE_COUNT; i++)
        if (file_exists(path_join(folder, file_names[i]).text))
            json_array_append_new(files, json_string(file_names[i]));
    return manifest;
}

static bool archive_send(json_t *image, const char *folder, struct caller *caller,
                         struct error *error)
{
    json_t *manifest = manifest_of(image, folder), *files = json_object_get(manifest, "files");
    struct archive_writer *writer = archive_writer_open(caller, manifest, error);
    bool ok = writer;
    for (size_t i = 0; ok && i < json_array_size(files); i++)
        ok = archive_write_file(writer, path_join(folder, item_text(files, i)).text, error);
    ok = ok && archive_writer_finish(writer, error);
    archive_writer_close(writer);
    json_decref(manifest);
    return ok;
}

/* Holes are not read, as that would fill the host's cache with zeros. */
static bool file_send(uv_file file, struct caller *caller, struct error *error)
{
    static const char what[] = "the image's disk", zeros[CALLER_PIECE_SIZE];
    char piece[CALLER_PIECE_SIZE];
    uint64_t size;
    if (!descriptor_size(file, &size, what, error))
        return false;
    for (uint64_t offset = 0; offset < size; offset += sizeof piece) {
        size_t count = size - offset < sizeof piece ? (size_t)(size - offset) : sizeof piece;
        bool is_hole = host_disk_hole_size(file, offset) >= count;
        if (!is_hole && !descriptor_read(file, piece, count, offset, what, error))
            return false;
        if (!caller->write(caller, is_hole ? zeros : piece, count))
            return error_caller_gone(error);
    }
    return true;
}

static bool disk_send(json_t *image, const char *folder, enum block_format format,
                      struct caller *caller, struct error *error)
{
    struct path disk = path_join(folder, IMAGE_DISK);
    struct chain_source source = {disk.text, text_member(image, "format", ""), .is_own = true};
    struct chain chain = {0};
    struct block_layer copy = {-1, format};
    bool ok = chain_open_alone(&chain, &source, error);
    bool converts = ok && chain.layers[0].format != format;
    if (converts) {
        copy.file = layer_create(folder, "converted", error);
        ok = copy.file >= 0 && block_chain_convert(chain.layers, 1, copy, error);
    }
    ok = ok && file_send(converts ? copy.file : chain.layers[0].file, caller, error);
    file_close(copy.file);
    chain_close(&chain);
    return ok;
}

/* Links keep the files as they are, whatever happens to the image meanwhile. */
bool image_export(struct service *service, const char *name, const char *format,
                  struct caller *caller, struct error *error)
{
    struct path folder;
    if (!service_scratch(service, &folder, error))
        return false;
    json_t *image = image_link_files(service, name, folder.text, error);
    bool ok = image;
    if (ok && !strcmp(format, "archive"))
        ok = archive_send(image, folder.text, caller, error);
    else if (ok)
        ok = disk_send(image, folder.text, strcmp(format, "raw") ? BLOCK_QCOW2 : BLOCK_RAW, caller,
                       error);
    json_decref(image);
    store_discard_scratch(folder.text);
    return ok;
}

static bool files_check(json_t *manifest, const char *folder, struct error *error)
{
    json_t *files = json_object_get(manifest, "files");
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *name = item_text(files, i);
        json_t *checksum = json_object_get(json_object_get(manifest, "checksums"), name);
        if (!layer_check(folder, name, checksum, NULL, error))
            return false;
    }
    return true;
}

static json_t *artifact_send(json_t *image, const char *folder, struct artifact *artifact,
                             struct error *error)
{
    json_t *manifest = manifest_of(image, folder), *files = json_object_get(manifest, "files");
    member_copy(manifest, image, "checksums");
    bool ok = files_check(manifest, folder, error);
    for (size_t i = 0; ok && i < json_array_size(files); i++) {
        const char *name = item_text(files, i);
        ok = artifact_push_file(artifact, name, path_join(folder, name).text, true, error);
    }
    json_t *pushed =
        ok ? artifact_push_end(artifact, ARTIFACT_TYPE_IMAGE, manifest, NULL, error) : NULL;
    json_decref(manifest);
    return pushed;
}

json_t *image_push(const char *name, struct artifact *artifact, struct error *error)
{
    struct path folder;
    if (!service_scratch(artifact->service, &folder, error))
        return NULL;
    json_t *image = image_link_files(artifact->service, name, folder.text, error);
    json_t *pushed = image ? artifact_send(image, folder.text, artifact, error) : NULL;
    json_decref(image);
    store_discard_scratch(folder.text);
    return pushed;
}

bool image_is_export(const char *path)
{
    struct error unreadable; /* reading it as a disk then says why */
    struct archive_header header = {0};
    uv_file file = input_open(path, UV_FS_O_RDONLY, &(uv_stat_t){0}, &unreadable);
    bool is_export = file >= 0 && file_read(file, &header, sizeof header, 0) == sizeof header &&
                     memcmp(header.magic, ARCHIVE_MAGIC, sizeof header.magic) == 0;
    file_close(file);
    return is_export;
}

static int64_t source_read(void *file, void *data, size_t size)
{
    return file_read(*(uv_file *)file, data, size, -1);
}

static bool manifest_take(struct image_draft *draft, json_t *manifest, struct error *error)
{
    json_t *image = json_object_get(manifest, "image"), *files = json_object_get(manifest, "files");
    const char *format = text_member(image, "format", ""),
               *append = text_member(image, "append", NULL);
    if (!image)
        return error_set(error, ERR_UNSUPPORTED_IMAGE, "it holds a VM, which `berth import` takes");
    bool is_whole = json_array_size(files) && json_array_size(files) <= FILE_COUNT &&
                    (!strcmp(format, "raw") || !strcmp(format, "qcow2")) &&
                    (!append || strlen(append) < MACHINE_MAX_APPEND);
    for (size_t i = 0; is_whole && i < FILE_COUNT; i++)
        is_whole = i >= json_array_size(files) || !strcmp(item_text(files, i), file_names[i]);
    json_object_update_new(draft->record,
                           json_pack("{ss ss*}", "format", format, "append", append));
    if (!is_whole)
        return archive_damaged("its manifest describes no image", error);
    json_t *settings = json_object_get(image, "container");
    return !settings || json_object_set_new(draft->record, "container",
                                            container_settings_check(settings, error)) == 0;
}

bool image_take_export(struct image_draft *draft, const char *path, struct error *error)
{
    uv_file file = file_open(path, UV_FS_O_RDONLY, error);
    struct archive_source source = {source_read, &file, NULL};
    json_t *manifest = NULL;
    struct archive_reader *reader =
        file < 0 ? NULL : archive_reader_open(&source, &manifest, error);
    json_t *files = json_object_get(manifest, "files");
    bool ok = reader && manifest_take(draft, manifest, error);
    for (size_t i = 0; ok && i < json_array_size(files); i++)
        ok = archive_read_file(reader, draft->folder.text, item_text(files, i), error);
    ok = ok && archive_reader_finish(reader, error);
    archive_reader_close(reader);
    json_decref(manifest);
    file_close(file);
    return ok;
}

/* A cached file may be the very one whose damage has made the user pull again. */
static bool files_fetch(struct artifact *artifact, json_t *manifest, const char *folder,
                        struct error *error)
{
    json_t *files = json_object_get(manifest, "files");
    if (!artifact_fetch_files(artifact, files, folder, "", error))
        return false;
    if (files_check(manifest, folder, error))
        return true;
    artifact_forget_files(artifact, files);
    for (size_t i = 0; i < json_array_size(files); i++)
        if (!file_remove(path_join(folder, item_text(files, i)).text, error))
            return false;
    return artifact_fetch_files(artifact, files, folder, "", error) &&
           files_check(manifest, folder, error);
}

bool image_take_artifact(struct image_draft *draft, struct artifact *artifact, struct error *error)
{
    const char *type = artifact_type_of(artifact->manifest);
    if (!strcmp(type, ARTIFACT_TYPE_VM))
        return error_set(error, ERR_UNSUPPORTED_IMAGE,
                         "it is a VM, which `berth run` and `berth import` take as oci://...");
    if (strcmp(type, ARTIFACT_TYPE_IMAGE) != 0)
        return error_set(error, ERR_UNSUPPORTED_IMAGE, "it is no image that this Berth knows");
    json_t *manifest = artifact_fetch_configuration(artifact, error);
    bool ok = manifest && manifest_take(draft, manifest, error) &&
              files_fetch(artifact, manifest, draft->folder.text, error);
    json_decref(manifest);
    return ok;
}

/* Archives from `docker save`, OCI archives, and tarballs of a root file system. */
#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/images/container/container.h"
#include "daemon/images/decompress.h"
#include "daemon/images/tar.h"
#include "host/descriptor.h"

enum { LINKS_MAX = 8, CHUNK = 256 << 10, REPORT_INTERVAL = 16 << 20 };

struct import {
    struct image_draft *draft;
    struct path path; /* of the archive, once it is not compressed */
    json_t *members;  /* by name: [offset, size], or a link's target */
    struct container_image image;
};

static bool contents_copy(struct import *import, struct decompressor *source, uv_file file,
                          struct error *error)
{
    struct caller *caller = import->draft->caller;
    char chunk[CHUNK];
    int64_t count;
    for (uint64_t size = 0, report_size = 0;
         (count = decompressor_read(source, chunk, sizeof chunk, error)) > 0;
         size += (uint64_t)count) {
        if (!container_check_size(import->draft->service, size, error))
            return false;
        if (caller->is_gone(caller))
            return error_caller_gone(error);
        if (!descriptor_write(file, chunk, (size_t)count, size, "its contents", error))
            return false;
        if (size >= report_size) {
            caller->progress(caller, decompressor_progress(source, "Decompressing the archive"));
            report_size += REPORT_INTERVAL;
        }
    }
    return count == 0;
}

/* A compressed archive is first written out plain, because its members are read out of order. */
static bool archive_decompress(struct import *import, const char *scratch, struct error *error)
{
    struct decompressor *source = decompressor_open(import->path.text, 0, UINT64_MAX, error);
    bool ok = source;
    if (ok && decompressor_is_needed(source)) {
        import->path = path_of(scratch);
        uv_file file = file_open(scratch, UV_FS_O_WRONLY | UV_FS_O_CREAT, error);
        ok = file >= 0 && contents_copy(import, source, file, error);
        file_close(file);
    }
    decompressor_close(source);
    return ok;
}

/* A layer that repeats is a link, whose target starts at the archive's top. */
static bool member_find(const struct import *import, const char *name,
                        struct container_layer *place, struct error *error)
{
    json_t *member = json_object_get(import->members, tar_name_clean(name));
    for (unsigned i = 0; i < LINKS_MAX && json_is_string(member); i++)
        member = json_object_get(import->members, json_string_value(member));
    if (!json_is_array(member))
        return error_set(error, ERR_DAMAGED_IMAGE, "the archive lacks %.200s", name);
    place->file = import->path;
    place->offset = (uint64_t)json_integer_value(json_array_get(member, 0));
    place->size = (uint64_t)json_integer_value(json_array_get(member, 1));
    return true;
}

static json_t *member_parse(const struct import *import, const char *name, const char *digest,
                            struct error *error)
{
    struct container_layer place = {0};
    if (!member_find(import, name, &place, error))
        return NULL;
    char *bytes = place.size <= CONTAINER_DOCUMENT_LIMIT ? malloc(place.size + 1) : NULL;
    if (!bytes) {
        error_set(error, ERR_TOO_LARGE, "%.200s is over 4 MiB", name);
        return NULL;
    }
    uv_file file = file_open(place.file.text, UV_FS_O_RDONLY, error);
    json_t *document = NULL;
    if (file >= 0 && descriptor_read(file, bytes, place.size, place.offset, name, error))
        document = document_parse(bytes, place.size, digest, error);
    file_close(file);
    free(bytes);
    return document;
}

static struct path blob_name(const char *digest)
{
    struct path name;
    snprintf(name.text, sizeof name.text, "blobs/%.6s/%s", digest, digest + strlen("sha256:"));
    return name;
}

static json_t *blob_parse(void *import, const char *digest, bool is_manifest, struct error *error)
{
    (void)is_manifest;
    return member_parse(import, blob_name(digest).text, digest, error);
}

static bool several_refuse(size_t count, struct error *error)
{
    return error_set(error, ERR_UNSUPPORTED_IMAGE,
                     "it holds %zu images; save the one that you want by itself", count);
}

/* Entries without a platform are separate images, unless they are one image under several tags. */
static size_t images_count(json_t *entries)
{
    json_t *digests = json_object();
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        if (!json_object_get(entry, "platform"))
            json_object_set_new(digests, text_member(entry, "digest", ""), json_true());
    }
    size_t count = json_object_size(digests);
    json_decref(digests);
    return count;
}

static bool layout_read(struct import *import, struct error *error)
{
    struct container_image *image = &import->image;
    json_t *index = member_parse(import, "index.json", NULL, error);
    if (!index)
        return error_prefix(error, "index.json");
    size_t count = images_count(json_object_get(index, "manifests"));
    bool ok = count > 1 ? several_refuse(count, error)
                        : manifest_resolve(index, blob_parse, import, image, error);
    json_decref(index);
    for (size_t i = 0; ok && i < image->layer_count; i++)
        ok = member_find(import, blob_name(checksum_digest(&image->layers[i].digest).text).text,
                         &image->layers[i], error);
    return ok;
}

/* The configuration's name has its digest, as HEX.json, sha256:HEX or blobs/sha256/HEX. */
static json_t *saved_configuration(struct import *import, const char *name, struct error *error)
{
    struct path leaf = path_of(strrchr(name, '/') ? strrchr(name, '/') + 1 : name);
    leaf.text[strcspn(leaf.text, ".")] = '\0';
    json_t *configuration = member_parse(import, name, leaf.text, error);
    if (!configuration)
        error_prefix(error, "its configuration");
    return configuration;
}

static bool saved_read(struct import *import, json_t *entries, struct error *error)
{
    struct container_image *image = &import->image;
    json_t *entry = json_array_get(entries, 0), *names = json_object_get(entry, "Layers");
    if (json_array_size(entries) > 1)
        return several_refuse(json_array_size(entries), error);
    json_t *configuration = saved_configuration(import, text_member(entry, "Config", ""), error);
    bool ok = configuration && configuration_take(configuration, image, error);
    json_decref(configuration);
    if (ok && json_array_size(names) != image->layer_count)
        return error_set(error, ERR_DAMAGED_IMAGE,
                         "its manifest and its configuration list different layers");
    for (size_t i = 0; ok && i < image->layer_count; i++)
        ok = member_find(import, item_text(names, i), &image->layers[i], error);
    return ok;
}

static bool has_folder(json_t *members)
{
    for (void *at = json_object_iter(members); at; at = json_object_iter_next(members, at))
        if (strchr(json_object_iter_key(at), '/'))
            return true;
    return false;
}

static bool tarball_read(struct import *import, struct error *error)
{
    struct container_image *image = &import->image;
    if (!has_folder(import->members))
        return error_set(
            error, ERR_UNSUPPORTED_IMAGE,
            "this tar archive has no folder, so it is no root file system; if it holds "
            "a disk, unpack it first");
    image->layers = calloc(1, sizeof *image->layers);
    if (!image->layers)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    image->settings = json_object();
    image->layer_count = 1;
    image->layers->file = import->path;
    image->layers->size = UINT64_MAX;
    return true;
}

static bool archive_read(struct import *import, struct error *error)
{
    struct error absent; /* a root file system may have a manifest.json of its own, or none */
    json_t *saved = member_parse(import, "manifest.json", NULL, &absent);
    bool ok;
    if (json_object_get(json_array_get(saved, 0), "Config"))
        ok = saved_read(import, saved, error);
    else if (json_object_get(import->members, "oci-layout"))
        ok = layout_read(import, error);
    else if (json_is_array(json_object_get(import->members, "repositories")))
        ok = error_set(error, ERR_DAMAGED_IMAGE,
                       "it seems to be from `docker save`, but has no usable manifest.json");
    else
        ok = tarball_read(import, error);
    json_decref(saved);
    return ok;
}

bool container_import(struct image_draft *draft, const char *path, struct error *error)
{
    struct import import = {.draft = draft, .path = path_of(path), .members = json_object()};
    struct path scratch = path_join(draft->folder.text, "archive.tar");
    bool ok = archive_decompress(&import, scratch.text, error);
    ok = ok && tar_list(import.path.text, import.members, error);
    ok = ok && archive_read(&import, error);
    ok = ok && container_unpack(draft, &import.image, error);
    container_image_free(&import.image);
    json_decref(import.members);
    return ok && file_remove(scratch.text, error);
}

/* Pulls an image from a registry, or from one of its mirrors. */
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "daemon/images/container/container.h"
#include "daemon/images/container/registry.h"
#include "host/descriptor.h"
#include "host/disk.h"

#define LIST_SEPARATORS ", \t"

struct pull {
    struct image_draft *draft;
    struct reference reference;
    struct path folder; /* where the blobs stay until the image is made */
    struct registry registry;
    struct container_image image;
};

/* Takes the next item off a setting that is a list. False at its end. */
static bool list_next(const char **list, struct path *item)
{
    *list += strspn(*list, LIST_SEPARATORS);
    size_t length = strcspn(*list, LIST_SEPARATORS);
    snprintf(item->text, sizeof item->text, "%.*s", (int)length, *list);
    *list += length;
    return length;
}

bool container_is_open_to_operators(const struct service *service, const char *text)
{
    struct reference reference;
    struct error malformed;
    if (!reference_parse(text, &reference, &malformed))
        return true; /* the pull then says what is wrong */
    const char *list = text_member(service->configuration, "operator_registries", "");
    for (struct path item; list_next(&list, &item);)
        if (strcasecmp(item.text, reference.registry) == 0)
            return true;
    return false;
}

static json_t *document_get(void *registry, const char *digest, bool is_manifest,
                            struct error *error)
{
    size_t size;
    char *bytes = registry_get_document(registry, digest, is_manifest, &size, error);
    json_t *document = bytes ? document_parse(bytes, size, digest, error) : NULL;
    free(bytes);
    return document;
}

/* Notes the manifest's digest in the record. */
static json_t *manifest_get(struct pull *pull, struct error *error)
{
    const struct reference *reference = &pull->reference;
    const char *digest = *reference->digest ? reference->digest : NULL;
    size_t size;
    char *bytes =
        registry_get_document(&pull->registry, digest ?: reference->tag, true, &size, error);
    if (!bytes)
        return NULL;
    json_t *manifest = document_parse(bytes, size, digest, error);
    if (!manifest)
        error_prefix(error, "its manifest");
    struct checksum checksum = checksum_of(bytes, size);
    json_object_set_new(pull->draft->record, "digest",
                        json_string(digest ?: checksum_digest(&checksum).text));
    free(bytes);
    return manifest;
}

static bool blob_complete(struct pull *pull, size_t index, uv_file file, struct error *error)
{
    const struct container_layer *layer = &pull->image.layers[index];
    char message[64];
    snprintf(message, sizeof message, "Downloading layer %zu of %zu", index + 1,
             pull->image.layer_count);
    uint64_t size;
    if (!descriptor_size(file, &size, "the download", error))
        return false;
    if (size < layer->size &&
        !registry_get_blob(&pull->registry, checksum_digest(&layer->digest).text, layer->size, file,
                           message, error))
        return false;
    if (checksum_verify(file, &layer->digest, error))
        return true;
    host_disk_resize(file, 0); /* if this fails, so does the next check */
    return false;
}

static bool blobs_get(struct pull *pull, struct error *error)
{
    if (!folder_create(pull->folder.text, error))
        return false;
    for (size_t i = 0; i < pull->image.layer_count; i++) {
        struct container_layer *layer = &pull->image.layers[i];
        layer->file = path_join(pull->folder.text, layer->digest.text);
        uv_file file = file_open(layer->file.text, UV_FS_O_RDWR | UV_FS_O_CREAT, error);
        bool ok = file >= 0 && blob_complete(pull, i, file, error);
        file_close(file);
        if (!ok)
            return error_prefix(error, "layer %zu", i + 1);
    }
    return true;
}

static bool registry_pull(struct pull *pull, struct error *error)
{
    json_t *manifest = manifest_get(pull, error);
    if (!manifest)
        return false;
    pull->draft->is_current = image_is_current(pull->draft);
    container_image_free(&pull->image);
    bool ok = pull->draft->is_current ||
              manifest_resolve(manifest, document_get, &pull->registry, &pull->image, error);
    json_decref(manifest);
    return ok && (pull->draft->is_current || blobs_get(pull, error));
}

static bool source_try(struct pull *pull, const char *mirror, struct error *error)
{
    bool ok = registry_open(&pull->registry, &pull->reference, mirror, pull->draft, error) &&
              registry_pull(pull, error);
    registry_close(&pull->registry);
    return ok;
}

/* An item is REGISTRY=URL, or just the URL for Docker Hub. */
static const char *mirror_for(const struct reference *reference, char *item)
{
    char *equals = strchr(item, '=');
    if (equals)
        *equals = '\0';
    if (strcasecmp(equals ? item : REFERENCE_DEFAULT_REGISTRY, reference->registry) != 0)
        return NULL;
    return equals ? equals + 1 : item;
}

static bool sources_try(struct pull *pull, struct error *error)
{
    struct caller *caller = pull->draft->caller;
    const char *list = text_member(pull->draft->service->configuration, "registry_mirrors", "");
    struct error of_mirror = {0};
    for (struct path item; list_next(&list, &item);) {
        const char *mirror = mirror_for(&pull->reference, item.text);
        if (!mirror)
            continue;
        if (source_try(pull, mirror, &of_mirror))
            return true;
        error_log(&of_mirror, "cannot pull %s from a mirror", pull->reference.text);
        if (caller->is_gone(caller))
            return error_set(error, ERR_TIMED_OUT, "the caller has gone");
    }
    if (source_try(pull, NULL, error))
        return true;
    return *of_mirror.message ? error_append(error, "; and its mirror: %s", of_mirror.message)
                              : false;
}

static bool pull_run(struct pull *pull, struct error *error)
{
    struct image_draft *draft = pull->draft;
    if (json_object_set_new(draft->record, "kit", initramfs_version(draft->service, error)) != 0)
        return false;
    if (!sources_try(pull, error))
        return false;
    bool ok = draft->is_current || container_unpack(draft, &pull->image, error);
    struct error failure;
    if (!draft->caller->is_gone(draft->caller) && !file_remove(pull->folder.text, &failure))
        error_log(&failure, "cannot remove a download");
    return ok;
}

bool container_pull(struct image_draft *draft, struct error *error)
{
    struct pull pull = {.draft = draft};
    if (!reference_parse(text_member(draft->request, "reference", ""), &pull.reference, error))
        return false;
    pull.folder = path_join(path_join(draft->service->folder.text, DOWNLOADS_FOLDER).text,
                            text_member(draft->request, "name", ""));
    bool ok = pull_run(&pull, error);
    container_image_free(&pull.image);
    return ok || error_prefix(error, "cannot pull %.300s", pull.reference.text);
}

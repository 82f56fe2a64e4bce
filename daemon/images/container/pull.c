/* Pulls an image from a registry, or from one of its mirrors. */
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "daemon/images/artifact/artifact.h"
#include "daemon/images/container/container.h"
#include "daemon/images/container/registry.h"
#include "daemon/service/shared_store.h"
#include "host/descriptor.h"
#include "host/disk.h"

#define LIST_SEPARATORS ", \t"

struct pull {
    struct image_draft *draft;
    struct reference reference;
    struct path folder; /* where the blobs stay until the image is made */
    struct registry registry;
    struct container_image image;
    bool is_artifact; /* Berth has pushed it, so there is nothing to unpack */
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

/* A setting may spell a registry in any way that a reference may, or as a URL. */
static bool names_registry(const char *item, const struct reference *reference)
{
    const char *host = strstr(item, "://") ? strstr(item, "://") + strlen("://") : item;
    char text[REFERENCE_LIMIT];
    struct reference named;
    struct error no_registry;
    snprintf(text, sizeof text, "%.*s/any", (int)strcspn(host, "/"), host);
    const char *rest = host + strcspn(host, "/");
    return (!*rest || !rest[1]) && reference_is_explicit(text) &&
           reference_parse(text, &named, &no_registry) &&
           !strcmp(named.registry, reference->registry);
}

bool container_is_open_to_operators(const struct service *service, const char *text)
{
    struct reference reference;
    struct error malformed;
    if (!reference_parse(text, &reference, &malformed))
        return true; /* the pull then says what is wrong */
    const char *list = text_member(service->configuration, "operator_registries", "");
    for (struct path item; list_next(&list, &item);)
        if (names_registry(item.text, &reference))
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

static bool blob_fetch(struct pull *pull, size_t index, uv_file file, uint64_t present,
                       struct error *error)
{
    const struct container_layer *layer = &pull->image.layers[index];
    char message[80];
    snprintf(message, sizeof message, "Downloading layer %zu of %zu", index + 1,
             pull->image.layer_count);
    if (present < layer->size &&
        !registry_get_blob(&pull->registry, checksum_digest(&layer->digest).text, layer->size, file,
                           message, error))
        return false;
    if (checksum_verify(file, &layer->digest, error))
        return true;
    host_disk_resize(file, 0); /* if this fails, so does the next check */
    return false;
}

/* If a resumed download has the wrong checksum, start afresh: the earlier part may be at fault. */
static bool blob_complete(struct pull *pull, size_t index, uv_file file, struct error *error)
{
    uint64_t present;
    if (!descriptor_size(file, &present, "the download", error))
        return false;
    if (blob_fetch(pull, index, file, present, error))
        return true;
    return present && error->code == ERR_CHECKSUM_MISMATCH &&
           blob_fetch(pull, index, file, 0, error);
}

/* A download's name depends on the reference as well as the digest. Otherwise knowing its digest
 * would be enough to get what another caller's credentials have fetched. */
static struct path blob_path(const struct pull *pull, const struct container_layer *layer)
{
    char key[sizeof pull->reference.text + sizeof layer->digest.text];
    snprintf(key, sizeof key, "%s %s", pull->reference.text, layer->digest.text);
    return path_join(pull->folder.text, checksum_of(key, strlen(key)).text);
}

static bool blobs_get(struct pull *pull, struct error *error)
{
    uint64_t total = 0;
    for (size_t i = 0; i < pull->image.layer_count; i++) {
        total += pull->image.layers[i].size;
        if (!container_check_size(pull->draft->service, total, error))
            return false;
    }
    if (!folder_create(pull->folder.text, error))
        return false;
    for (size_t i = 0; i < pull->image.layer_count; i++) {
        struct container_layer *layer = &pull->image.layers[i];
        layer->file = blob_path(pull, layer);
        uv_file file = file_open(layer->file.text, UV_FS_O_RDWR | UV_FS_O_CREAT, error);
        bool ok = file >= 0 && blob_complete(pull, i, file, error);
        file_close(file);
        if (!ok)
            return error_prefix(error, "layer %zu", i + 1);
    }
    return true;
}

static bool layers_take(struct pull *pull, json_t *manifest, struct error *error)
{
    return manifest_resolve(manifest, document_get, &pull->registry, &pull->image, error) &&
           blobs_get(pull, error);
}

static bool artifact_take(struct pull *pull, json_t *manifest, struct error *error)
{
    struct artifact artifact = {pull->draft->service, pull->draft->caller, pull->reference,
                                pull->registry, .manifest = manifest};
    bool ok = image_take_artifact(pull->draft, &artifact, error);
    pull->registry = artifact.registry; /* which may have logged in again */
    return ok;
}

static bool registry_pull(struct pull *pull, struct error *error)
{
    json_t *manifest = manifest_get(pull, error);
    if (!manifest)
        return false;
    pull->draft->is_current = image_is_current(pull->draft);
    pull->is_artifact =
        !strncmp(artifact_type_of(manifest), ARTIFACT_TYPE_PREFIX, strlen(ARTIFACT_TYPE_PREFIX));
    container_image_free(&pull->image);
    bool ok = pull->draft->is_current ||
              (pull->is_artifact ? artifact_take : layers_take)(pull, manifest, error);
    json_decref(manifest);
    return ok;
}

static bool source_try(struct pull *pull, const char *mirror, struct error *error)
{
    bool ok = registry_open(&pull->registry, &pull->reference, mirror, pull->draft->request,
                            pull->draft->caller, error) &&
              registry_pull(pull, error);
    pull->draft->is_private = pull->registry.credentials && pull->registry.authorization;
    registry_close(&pull->registry);
    return ok;
}

/* An item is REGISTRY=URL, or just the URL for Docker Hub. */
static const char *mirror_for(const struct reference *reference, char *item)
{
    char *equals = strchr(item, '=');
    if (equals)
        *equals = '\0';
    if (!names_registry(equals ? item : REFERENCE_DEFAULT_REGISTRY, reference))
        return NULL;
    return equals ? equals + 1 : item;
}

static bool sources_try(struct pull *pull, struct error *error)
{
    struct caller *caller = pull->draft->caller;
    const char *list = text_member(pull->draft->service->configuration, "registry_mirrors", "");
    struct error mirror_error = {0};
    for (struct path item; list_next(&list, &item);) {
        const char *mirror = mirror_for(&pull->reference, item.text);
        if (!mirror)
            continue;
        if (source_try(pull, mirror, &mirror_error))
            return true;
        if (caller->is_gone(caller))
            return error_caller_gone(error);
        error_log(&mirror_error, "cannot pull %s from a mirror", pull->reference.text);
    }
    if (source_try(pull, NULL, error))
        return true;
    if (*mirror_error.message)
        error_append(error, "; and its mirror: %s", mirror_error.message);
    return false;
}

static bool is_empty(void *context, const char *folder, const char *name, struct error *error)
{
    (void)context;
    uv_stat_t status;
    return file_stat(path_join(folder, name).text, &status, error) && !status.st_size;
}

/* The blobs stay for the next pull, unless the image itself is at fault. */
static bool is_resumable(const struct pull *pull, const struct error *error)
{
    bool is_image_bad = error->code == ERR_DAMAGED_IMAGE || error->code == ERR_UNSUPPORTED_IMAGE ||
                        error->code == ERR_CHECKSUM_MISMATCH || error->code == ERR_TOO_LARGE;
    if (is_image_bad || error->code == ERR_NO_SPACE || !file_exists(pull->folder.text))
        return false;
    struct error has_bytes;
    return !folder_visit(pull->folder.text, is_empty, NULL, &has_bytes);
}

static bool pull_run(struct pull *pull, struct error *error)
{
    struct image_draft *draft = pull->draft;
    if (json_object_set_new(draft->record, "kit", initramfs_version(draft->service, error)) != 0)
        return false;
    bool ok = sources_try(pull, error);
    if (ok && !draft->is_current && !pull->is_artifact)
        ok = container_unpack(draft, &pull->image, error);
    if (!ok && is_resumable(pull, error))
        return error_append(error, "; pull again to resume");
    struct error failure;
    if (!file_remove(pull->folder.text, &failure))
        error_log(&failure, "cannot remove a download");
    return ok;
}

bool container_pull(struct image_draft *draft, struct error *error)
{
    struct pull pull = {.draft = draft};
    if (!reference_parse(text_member(draft->request, "reference", ""), &pull.reference, error))
        return false;
    pull.folder = path_join(store_path(draft->service, DOWNLOADS_FOLDER).text,
                            text_member(draft->request, "name", ""));
    bool ok = pull_run(&pull, error);
    container_image_free(&pull.image);
    return ok || error_prefix(error, "cannot pull %.300s", pull.reference.text);
}

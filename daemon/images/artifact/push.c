#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/images/artifact/artifact.h"
#include "daemon/images/container/container.h"
#include "daemon/store/archive.h"
#include "daemon/store/blob_cache.h"

#define TYPE_BLOB "application/vnd.berth.file.v1"
#define TYPE_EMPTY "application/vnd.oci.empty.v1+json"

static bool progress_report(const struct artifact *artifact, struct error *error)
{
    json_t *report = json_pack("{ss sI}", "message", "Pushing", "done", (json_int_t)artifact->size);
    return artifact->caller->progress(artifact->caller, report) || error_caller_gone(error);
}

/* Returns {digest, size}, or NULL. */
static json_t *blob_push(struct artifact *artifact, const void *bytes, size_t size,
                         struct error *error)
{
    struct checksum checksum = checksum_of(bytes, size);
    struct checksum_digest digest = checksum_digest(&checksum);
    bool exists;
    if (!registry_find_blob(&artifact->registry, digest.text, NULL, &exists, error))
        return NULL;
    if (!exists && !registry_put_blob(&artifact->registry, digest.text, bytes, size, error))
        return NULL;
    artifact->size += size;
    artifact->moved += exists ? 0 : size;
    if (!progress_report(artifact, error))
        return NULL;
    return json_pack("{ss sI}", "digest", digest.text, "size", (json_int_t)size);
}

/* Cuts a file's archive into blobs, and pushes each when it is full. */
struct chunker {
    struct caller caller; /* what the archive is written to */
    struct artifact *artifact;
    json_t *blobs;
    char *bytes;
    size_t size;
    bool has_failed;
    struct error failure;
};

static bool chunker_flush(struct chunker *chunker)
{
    json_t *blob = blob_push(chunker->artifact, chunker->bytes, chunker->size, &chunker->failure);
    chunker->size = 0;
    chunker->has_failed = json_array_append_new(chunker->blobs, blob) != 0;
    return !chunker->has_failed;
}

static bool chunker_write(struct caller *caller, const void *data, size_t size)
{
    struct chunker *chunker = (struct chunker *)caller;
    for (const char *at = data; size;) {
        if (chunker->size == ARTIFACT_BLOB_SIZE && !chunker_flush(chunker))
            return false;
        size_t room = ARTIFACT_BLOB_SIZE - chunker->size, count = size < room ? size : room;
        memcpy(chunker->bytes + chunker->size, at, count);
        chunker->size += count;
        at += count;
        size -= count;
    }
    return true;
}

/* Returns the file's blobs, or NULL. */
static json_t *file_pack(struct artifact *artifact, const char *path, struct error *error)
{
    struct chunker chunker = {
        {.write = chunker_write}, artifact, .bytes = malloc(ARTIFACT_BLOB_SIZE)};
    if (!chunker.bytes) {
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
        return NULL;
    }
    chunker.blobs = json_array();
    json_t *empty_manifest = json_object();
    struct archive_writer *writer = archive_writer_open(&chunker.caller, empty_manifest, error);
    bool ok = writer && archive_write_file(writer, path, error);
    ok = ok && archive_writer_finish(writer, error);
    ok = ok && chunker_flush(&chunker);
    archive_writer_close(writer);
    json_decref(empty_manifest);
    free(chunker.bytes);
    if (chunker.has_failed)
        *error = chunker.failure;
    if (!ok)
        json_decref(chunker.blobs);
    return ok ? chunker.blobs : NULL;
}

/* Whether the repository has the blobs of a cached file, or can mount them from another. */
static bool blobs_find(struct artifact *artifact, json_t *note, bool *all_exist,
                       struct error *error)
{
    json_t *blobs = json_object_get(note, "blobs");
    bool is_same_registry =
        !strcmp(text_member(note, "registry", ""), artifact->reference.registry);
    const char *mount_from = is_same_registry ? text_member(note, "repository", NULL) : NULL;
    uint64_t size = 0;
    *all_exist = json_array_size(blobs);
    for (size_t i = 0; *all_exist && i < json_array_size(blobs); i++) {
        json_t *blob = json_array_get(blobs, i);
        size += (uint64_t)member_number(blob, "size");
        if (!registry_find_blob(&artifact->registry, text_member(blob, "digest", ""), mount_from,
                                all_exist, error))
            return false;
    }
    artifact->size += *all_exist ? size : 0;
    return true;
}

static void layers_add_blobs(struct artifact *artifact, const char *name, json_t *blobs)
{
    for (size_t i = 0; i < json_array_size(blobs); i++) {
        json_t *layer =
            json_pack("{ss s{ss}}", "mediaType", TYPE_BLOB, "annotations", ARTIFACT_FILE, name);
        json_object_update(layer, json_array_get(blobs, i));
        json_array_append_new(json_object_get(artifact->manifest, "layers"), layer);
    }
}

bool artifact_push_file(struct artifact *artifact, const char *name, const char *path,
                        bool is_frozen, struct error *error)
{
    json_t *note = is_frozen ? blob_cache_find(artifact->service, path) : NULL, *blobs = NULL;
    bool exists = false;
    if (blobs_find(artifact, note, &exists, error))
        blobs =
            exists ? json_incref(json_object_get(note, "blobs")) : file_pack(artifact, path, error);
    json_decref(note);
    if (!blobs)
        return false;
    if (is_frozen && !exists)
        artifact_cache_add(artifact, blobs, path);
    layers_add_blobs(artifact, name, blobs);
    json_decref(blobs);
    return true;
}

/* Returns its text, for free(), or NULL. */
static char *document_print(json_t *document, struct error *error)
{
    char *text = json_dumps(document, JSON_COMPACT | JSON_SORT_KEYS);
    if (text && strlen(text) <= CONTAINER_DOCUMENT_LIMIT)
        return text;
    free(text);
    error_set(error, ERR_TOO_LARGE, "it has too many files or snapshots for a registry");
    return NULL;
}

/* The configuration's type repeats the artifact's, for registries and tools that know only that. */
static bool configuration_push(struct artifact *artifact, const char *type, json_t *configuration,
                               struct error *error)
{
    char *text = document_print(configuration, error);
    json_t *blob = text ? blob_push(artifact, text, strlen(text), error) : NULL;
    free(text);
    if (!blob)
        return false;
    json_t *layers = json_object_get(artifact->manifest, "layers");
    /* Some registries refuse a manifest without layers. */
    if (!json_array_size(layers))
        json_array_append_new(layers, json_pack("{ss sO sO}", "mediaType", TYPE_EMPTY, "digest",
                                                json_object_get(blob, "digest"), "size",
                                                json_object_get(blob, "size")));
    json_object_set_new(blob, "mediaType", json_sprintf("%s+json", type));
    json_object_set_new(artifact->manifest, "config", blob);
    return true;
}

json_t *artifact_push_end(struct artifact *artifact, const char *type, json_t *configuration,
                          json_t *annotations, struct error *error)
{
    if (!configuration_push(artifact, type, configuration, error))
        return NULL;
    json_object_update_new(artifact->manifest,
                           json_pack("{si ss ss sO*}", "schemaVersion", 2, "mediaType",
                                     REGISTRY_TYPE_MANIFEST, "artifactType", type, "annotations",
                                     annotations));
    char *text = document_print(artifact->manifest, error);
    if (!text)
        return NULL;
    struct checksum checksum = checksum_of(text, strlen(text));
    bool ok = registry_put_manifest(&artifact->registry, text, error);
    free(text);
    if (!ok)
        return NULL;
    return json_pack("{ss ss sI sI}", "reference", artifact->reference.text, "digest",
                     checksum_digest(&checksum).text, "size", (json_int_t)artifact->size, "sent",
                     (json_int_t)artifact->moved);
}

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/images/artifact/artifact.h"
#include "daemon/images/container/container.h"
#include "daemon/service/shared_store.h"
#include "daemon/store/archive.h"
#include "daemon/store/blob_cache.h"

enum { ATTEMPTS = 3 };

const char *artifact_type_of(json_t *manifest)
{
    return text_member(manifest, "artifactType", "");
}

bool artifact_fetch_manifest(struct artifact *artifact, struct error *error)
{
    const struct reference *reference = &artifact->reference;
    const char *digest = *reference->digest ? reference->digest : NULL;
    size_t size;
    char *bytes =
        registry_get_document(&artifact->registry, digest ?: reference->tag, true, &size, error);
    if (!bytes)
        return false;
    json_decref(artifact->manifest);
    artifact->manifest = document_parse(bytes, size, digest, error);
    struct checksum checksum = checksum_of(bytes, size);
    artifact->digest = checksum_digest(&checksum);
    free(bytes);
    if (!strcmp(artifact_type_of(artifact->manifest), ARTIFACT_TYPE_NOTHING))
        return error_set(error, ERR_UNKNOWN_IMAGE,
                         "what the registry had there has been retracted");
    return artifact->manifest;
}

static bool blob_check(json_t *blob, struct error *error)
{
    int64_t size = member_number(blob, "size");
    return (digest_is_valid(text_member(blob, "digest", "")) && size > 0 &&
            size <= ARTIFACT_BLOB_SIZE) ||
           archive_damaged("its manifest has a bad blob", error);
}

json_t *artifact_fetch_configuration(struct artifact *artifact, struct error *error)
{
    json_t *blob = json_object_get(artifact->manifest, "config");
    const char *digest = text_member(blob, "digest", "");
    size_t size;
    char *bytes = blob_check(blob, error)
                      ? registry_get_document(&artifact->registry, digest, false, &size, error)
                      : NULL;
    /* document_parse() checks the digest but allows NULs, so parse again by an archive's stricter
     * rules. */
    json_t *checked = bytes ? document_parse(bytes, size, digest, error) : NULL;
    json_t *configuration = checked ? json_loadb(bytes, size, JSON_REJECT_DUPLICATES, NULL) : NULL;
    if (checked && !configuration)
        archive_damaged("its manifest is not JSON", error);
    json_decref(checked);
    free(bytes);
    return configuration;
}

/* For each file's name, its blobs as {digest, size}. */
static json_t *blobs_by_file(json_t *manifest)
{
    json_t *layers = json_object_get(manifest, "layers"), *files = json_object();
    for (size_t i = 0; i < json_array_size(layers); i++) {
        json_t *layer = json_array_get(layers, i), *blob = json_object();
        const char *name = text_member(json_object_get(layer, "annotations"), ARTIFACT_FILE, "");
        member_copy(blob, layer, "digest");
        member_copy(blob, layer, "size");
        json_array_append_new(member_array(files, name), blob);
    }
    return files;
}

/* Reads a file's blobs as one stream, and downloads each when it is needed. */
struct blob_stream {
    struct artifact *artifact;
    uint64_t total; /* for the progress */
    json_t *blobs;
    size_t next;
    char *bytes;
    size_t size, used;
    bool has_failed;
    struct error failure;
};

static bool blob_fetch(struct blob_stream *stream, json_t *blob, struct error *error)
{
    const char *digest = text_member(blob, "digest", "");
    free(stream->bytes);
    stream->used = 0;
    stream->bytes = registry_get_bytes(&stream->artifact->registry, digest,
                                       (size_t)member_number(blob, "size"), &stream->size, error);
    struct checksum expected;
    if (!stream->bytes || !checksum_parse(digest, &expected))
        return false;
    struct hasher hasher;
    hasher_begin(&hasher, &expected);
    hasher_add(&hasher, stream->bytes, stream->size);
    return hasher_finish(&hasher, error);
}

static bool stream_advance(struct blob_stream *stream, struct error *error)
{
    struct artifact *artifact = stream->artifact;
    json_t *blob = json_array_get(stream->blobs, stream->next++);
    json_t *report = json_pack("{ss sI sI}", "message", "Downloading", "done",
                               (json_int_t)artifact->size, "total", (json_int_t)stream->total);
    if (!artifact->caller->progress(artifact->caller, report))
        return error_caller_gone(error);
    for (unsigned attempt = 1; !blob_fetch(stream, blob, error); attempt++)
        if (attempt == ATTEMPTS || error->code != ERR_DOWNLOAD_FAILED)
            return false;
    artifact->size += stream->size;
    artifact->moved += stream->size;
    return true;
}

static int64_t stream_read(void *context, void *data, size_t size)
{
    struct blob_stream *stream = context;
    while (!stream->has_failed && stream->used == stream->size) {
        if (stream->next == json_array_size(stream->blobs))
            return 0;
        stream->has_failed = !stream_advance(stream, &stream->failure);
    }
    if (stream->has_failed)
        return -1;
    size = size < stream->size - stream->used ? size : stream->size - stream->used;
    memcpy(data, stream->bytes + stream->used, size);
    stream->used += size;
    return (int64_t)size;
}

static bool file_fetch(struct blob_stream *stream, const char *folder, const char *name,
                       struct error *error)
{
    struct archive_source source = {stream_read, stream, NULL};
    json_t *empty_manifest = NULL;
    struct archive_reader *reader = archive_reader_open(&source, &empty_manifest, error);
    bool ok = reader && archive_read_file(reader, folder, name, error) &&
              archive_reader_finish(reader, error);
    archive_reader_close(reader);
    json_decref(empty_manifest);
    free(stream->bytes);
    if (stream->has_failed)
        *error = stream->failure;
    return ok && !stream->has_failed;
}

static uint64_t blobs_size(json_t *blobs)
{
    uint64_t size = 0;
    for (size_t i = 0; i < json_array_size(blobs); i++)
        size += (uint64_t)member_number(json_array_get(blobs, i), "size");
    return size;
}

/* The lock makes concurrent pulls of a file wait for one download, and then use the cache. */
static bool file_fetch_cached(struct blob_stream *stream, const char *folder, const char *name,
                              struct error *error)
{
    struct artifact *artifact = stream->artifact;
    struct checksum key = artifact_cache_key(artifact, stream->blobs);
    char lock_name[16];
    snprintf(lock_name, sizeof lock_name, "blob-%.2s", key.text);
    uv_file lock = store_lock_file(artifact->service->store.text, lock_name);
    bool ok = blob_cache_link(artifact->service, key.text, folder, name);
    if (ok)
        artifact->size += blobs_size(stream->blobs);
    else if ((ok = file_fetch(stream, folder, name, error)))
        artifact_cache_add(artifact, stream->blobs, path_join(folder, name).text);
    file_close(lock);
    return ok;
}

static bool files_measure(json_t *files, json_t *names, uint64_t *total, struct error *error)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        json_t *blobs = json_object_get(files, item_text(names, i));
        if (!blobs)
            return archive_damaged("it lacks a file", error);
        for (size_t at = 0; at < json_array_size(blobs); at++)
            if (!blob_check(json_array_get(blobs, at), error))
                return false;
        *total += blobs_size(blobs);
    }
    return true;
}

bool artifact_fetch_files(struct artifact *artifact, json_t *names, const char *folder,
                          const char *unshared, struct error *error)
{
    json_t *files = blobs_by_file(artifact->manifest);
    uint64_t total = 0;
    bool ok = files_measure(files, names, &total, error);
    if (ok && total > (uint64_t)member_number(artifact->service->configuration, "upload_limit"))
        ok = error_set(error, ERR_TOO_LARGE, "it is larger than the service's upload_limit");
    for (size_t i = 0; ok && i < json_array_size(names); i++) {
        const char *name = item_text(names, i);
        struct blob_stream stream = {artifact, total, .blobs = json_object_get(files, name)};
        if (!strcmp(name, unshared))
            ok = file_fetch(&stream, folder, name, error);
        else
            ok = file_fetch_cached(&stream, folder, name, error);
    }
    json_decref(files);
    return ok;
}

void artifact_forget_files(struct artifact *artifact, json_t *names)
{
    json_t *files = blobs_by_file(artifact->manifest);
    for (size_t i = 0; i < json_array_size(names); i++)
        blob_cache_drop(
            artifact->service,
            artifact_cache_key(artifact, json_object_get(files, item_text(names, i))).text);
    artifact->doubts_cache = artifact->moved < artifact->size;
    artifact->size = artifact->moved = 0;
    json_decref(files);
}

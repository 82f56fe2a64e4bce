/* VMs and images in an OCI registry; docs/internals/storage.md has the format. The configuration is
 * an archive's manifest. Each file is an archive of its own, cut into blobs, so an unchanged file
 * has unchanged blobs. What comes from a registry is as untrusted as an archive. */
#pragma once

#include "daemon/images/container/registry.h"
#include "daemon/service/fields.h"

#define ARTIFACT_TYPE_VM "application/vnd.berth.vm.v1"
#define ARTIFACT_TYPE_IMAGE "application/vnd.berth.image.v1"
#define ARTIFACT_TYPE_NOTHING "application/vnd.berth.nothing.v1"
#define ARTIFACT_TYPE_PREFIX "application/vnd.berth."
#define ARTIFACT_FILE "vm.berth.file" /* a blob's annotation: the file that it is a part of */

enum { ARTIFACT_BLOB_SIZE = 32 << 20 };

/* `reference`, `credentials`, `proxy` and `no_proxy`. */
extern const struct field artifact_fields[];

struct artifact {
    struct service *service;
    struct caller *caller;
    struct reference reference;
    struct registry registry;
    json_t *manifest;              /* the OCI manifest: fetched, or being built */
    struct checksum_digest digest; /* of a fetched manifest */
    uint64_t size, moved; /* of the blobs so far: all, and those that were sent or fetched */
    bool doubts_cache;    /* a damaged file may have come from the cache, so a retry may work */
};

/* `request` has the artifact_fields, and has to stay. Close it even after a failure. */
bool artifact_open(struct artifact *artifact, struct service *service, json_t *request,
                   struct caller *caller, struct error *error);
void artifact_close(struct artifact *artifact);

/* The name in the cache for a file with these blobs. */
struct checksum artifact_cache_key(const struct artifact *artifact, json_t *blobs);
void artifact_cache_add(const struct artifact *artifact, json_t *blobs, const char *path);

/* push.c */

/* Sends those of a file's blobs that the registry lacks. A file that `is_frozen` is cached. */
bool artifact_push_file(struct artifact *artifact, const char *name, const char *path,
                        bool is_frozen, struct error *error);

/* Pushes the configuration and the manifest, which moves the tag. `annotations` may be NULL.
 * Returns {reference, digest, size, sent}, or NULL. */
json_t *artifact_push_end(struct artifact *artifact, const char *type, json_t *configuration,
                          json_t *annotations, struct error *error);

/* fetch.c */

/* Fails with ERR_UNKNOWN_IMAGE if the registry has nothing there. */
bool artifact_fetch_manifest(struct artifact *artifact, struct error *error);
const char *artifact_type_of(json_t *manifest);
json_t *artifact_fetch_configuration(struct artifact *artifact, struct error *error);

/* The caller has checked the names. The files are frozen, but for the one named `unshared`. */
bool artifact_fetch_files(struct artifact *artifact, json_t *names, const char *folder,
                          const char *unshared, struct error *error);

/* Drops those files from the cache, as one of them has proved damaged. */
void artifact_forget_files(struct artifact *artifact, json_t *names);

/* A client of one repository in an OCI registry. It logs in when the registry asks for that. */
#pragma once

#include "common/reference.h"
#include "daemon/images/checksum.h"
#include "daemon/images/download.h"
#include "daemon/images/image.h"

#define REGISTRY_TYPE_MANIFEST "application/vnd.oci.image.manifest.v1+json"

extern const struct field credential_fields[];

struct registry {
    char url[512]; /* the scheme, the host, and a mirror's path */
    const struct reference *reference;
    json_t *credentials; /* username and password, or identity_token; NULL for none */
    struct download_options options;
    json_t *authorization; /* the header's text, once there is one */
    bool is_pushing;
    bool may_be_plain; /* it is on the loopback, and not yet known to speak TLS */
};

/* `mirror` is a URL, or NULL for the reference's own registry. Only that gets the
 * request's credentials. */
bool registry_open(struct registry *registry, const struct reference *reference, const char *mirror,
                   json_t *request, struct caller *caller, struct error *error);
void registry_close(struct registry *registry);

/* `name` is a tag or a digest. Returns the bytes, for free(), or NULL. */
char *registry_get_document(struct registry *registry, const char *name, bool is_manifest,
                            size_t *size, struct error *error);

/* Completes `file`, which holds nothing or the start of the blob. The caller verifies it. */
bool registry_get_blob(struct registry *registry, const char *digest, uint64_t size, uv_file file,
                       const char *message, struct error *error);

/* The same into memory, for a blob of at most `limit` bytes. Returns them for free(), or NULL. */
char *registry_get_bytes(struct registry *registry, const char *digest, size_t limit, size_t *size,
                         struct error *error);

/* Sets `exists`. If the blob is missing, it first tries to mount it from `mount_from`, which is
 * another repository of the same registry, or NULL. */
bool registry_find_blob(struct registry *registry, const char *digest, const char *mount_from,
                        bool *exists, struct error *error);
bool registry_put_blob(struct registry *registry, const char *digest, const void *bytes,
                       size_t size, struct error *error);

/* Under the reference's tag. */
bool registry_put_manifest(struct registry *registry, const char *text, struct error *error);

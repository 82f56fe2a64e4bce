#include "daemon/images/artifact/artifact.h"

#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "daemon/store/blob_cache.h"

const struct field artifact_fields[] = {
    {"reference", FIELD_TEXT, .min = 1, .max = REFERENCE_LIMIT, .required = true},
    {"credentials", FIELD_OBJECT, .members = credential_fields},
    {"proxy", FIELD_TEXT, .max = 1024, .is_privileged = true},
    {"no_proxy", FIELD_TEXT, .max = 8192, .is_privileged = true},
    {0},
};

bool artifact_open(struct artifact *artifact, struct service *service, json_t *request,
                   struct caller *caller, struct error *error)
{
    *artifact = (struct artifact){service, caller, .manifest = json_pack("{s[]}", "layers")};
    return reference_parse(text_member(request, "reference", ""), &artifact->reference, error) &&
           registry_open(&artifact->registry, &artifact->reference, NULL, request, caller, error);
}

void artifact_close(struct artifact *artifact)
{
    registry_close(&artifact->registry);
    json_decref(artifact->manifest);
}

/* The key includes the registry. A registry accepts only manifests whose blobs the repository has,
 * but a hostile one could name any digest, and so reach what another user's credentials have
 * fetched. */
struct checksum artifact_cache_key(const struct artifact *artifact, json_t *blobs)
{
    const char *host = artifact->reference.registry;
    struct checksum key = checksum_of(host, strlen(host));
    for (size_t i = 0; i < json_array_size(blobs); i++) {
        char text[2 * sizeof(struct checksum_digest)];
        snprintf(text, sizeof text, "%s %s", key.text,
                 text_member(json_array_get(blobs, i), "digest", ""));
        key = checksum_of(text, strlen(text));
    }
    return key;
}

void artifact_cache_add(const struct artifact *artifact, json_t *blobs, const char *path)
{
    json_t *note = json_pack("{ss ss sO}", "registry", artifact->reference.registry, "repository",
                             artifact->reference.repository, "blobs", blobs);
    blob_cache_add(artifact->service, artifact_cache_key(artifact, blobs).text, note, path);
    json_decref(note);
}

#include <stdlib.h>
#include <string.h>

#include "common/json_cost.h"
#include "common/members.h"
#include "common/text.h"
#include "daemon/images/container/container.h"

enum { INDEX_DEPTH_MAX = 4, WORDS_MAX = 4096, WORD_LIMIT = 128 << 10 };
enum { SETTINGS_LIMIT = 256 << 10, NODES_LIMIT = 16 << 20 };

#define DAMAGED(error, ...) error_set(error, ERR_DAMAGED_IMAGE, __VA_ARGS__)
#define UNSUPPORTED(error, ...) error_set(error, ERR_UNSUPPORTED_IMAGE, __VA_ARGS__)

json_t *document_parse(const char *bytes, size_t size, const char *expected, struct error *error)
{
    struct checksum checksum;
    struct hasher hasher;
    if (expected && checksum_parse(expected, &checksum)) {
        hasher_begin(&hasher, &checksum);
        hasher_add(&hasher, bytes, size);
        if (!hasher_finish(&hasher, error))
            return NULL;
    }
    if (json_cost_of(bytes, size).nodes > NODES_LIMIT) {
        DAMAGED(error, "it has too many values");
        return NULL;
    }
    json_error_t fault;
    json_t *document = json_loadb(bytes, size, JSON_ALLOW_NUL, &fault);
    if (!document)
        DAMAGED(error, "it is not JSON: %s", fault.text);
    return document;
}

static bool digest_take(const char *text, struct checksum *checksum, struct error *error)
{
    return (digest_is_valid(text) && checksum_parse(text, checksum)) ||
           DAMAGED(error, "\"%.200s\" is not a SHA-256 or SHA-512 digest", text);
}

/* The value becomes one frame for the agent, and a C string there. */
static bool word_check(json_t *word, const char *key, struct error *error)
{
    const char *text = json_string_value(word);
    return (text && strlen(text) == json_string_length(word) && strlen(text) < WORD_LIMIT) ||
           DAMAGED(error, "its %s must be text of under 128 KiB", key);
}

static bool words_check(json_t *words, const char *key, struct error *error)
{
    if (!json_is_array(words) || json_array_size(words) > WORDS_MAX)
        return DAMAGED(error, "its %s must be a list of at most %d strings", key, WORDS_MAX);
    for (size_t i = 0; i < json_array_size(words); i++)
        if (!word_check(json_array_get(words, i), key, error))
            return false;
    return true;
}

static bool settings_take(json_t *given, bool is_from_record, json_t *settings, struct error *error)
{
    static const struct {
        const char *key, *name;
        bool is_list;
    } members[] = {
        {"Entrypoint", "entrypoint", true},
        {"Cmd", "command", true},
        {"Env", "env", true},
        {"User", "user", false},
        {"WorkingDir", "directory", false},
    };
    for (size_t i = 0; i < sizeof members / sizeof *members; i++) {
        const char *key = is_from_record ? members[i].name : members[i].key;
        json_t *value = json_object_get(given, key);
        if (!value || json_is_null(value))
            continue;
        if (!(members[i].is_list ? words_check : word_check)(value, key, error))
            return false;
        /* ENTRYPOINT [""] is how an image drops the one that it inherits. */
        bool is_reset = json_array_size(value) == 1 && !*item_text(value, 0);
        if (!is_reset && (json_array_size(value) || json_string_length(value)))
            json_object_set(settings, members[i].name, value);
    }
    return json_dumpb(settings, NULL, 0, JSON_COMPACT) <= SETTINGS_LIMIT ||
           UNSUPPORTED(error, "its command and environment have over %d KiB", SETTINGS_LIMIT >> 10);
}

json_t *container_settings_check(json_t *given, struct error *error)
{
    json_t *settings = json_object();
    if (settings_take(given, true, settings, error))
        return settings;
    json_decref(settings);
    return NULL;
}

static bool is_linux_amd64(json_t *platform)
{
    return !strcmp(text_member(platform, "os", "linux"), "linux") &&
           !strcmp(text_member(platform, "architecture", "amd64"), "amd64");
}

bool configuration_take(json_t *configuration, struct container_image *image, struct error *error)
{
    json_t *sums = json_object_get(json_object_get(configuration, "rootfs"), "diff_ids");
    if (!json_is_object(json_object_get(configuration, "rootfs")))
        return DAMAGED(error, "its configuration lacks \"rootfs\"");
    if (!is_linux_amd64(configuration))
        return UNSUPPORTED(error, "it is for %.30s/%.30s, and Berth runs linux/amd64",
                           text_member(configuration, "os", "linux"),
                           text_member(configuration, "architecture", "amd64"));
    if (json_array_size(sums) > CONTAINER_LAYERS_MAX)
        return UNSUPPORTED(error, "it has over %d layers", CONTAINER_LAYERS_MAX);
    image->settings = json_object();
    image->layer_count = json_array_size(sums);
    image->layers = calloc(image->layer_count + 1, sizeof *image->layers);
    if (!image->layers)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    for (size_t i = 0; i < image->layer_count; i++)
        if (!digest_take(item_text(sums, i), &image->layers[i].contents, error))
            return false;
    return settings_take(json_object_get(configuration, "config"), false, image->settings, error);
}

void container_image_free(struct container_image *image)
{
    json_decref(image->settings);
    free(image->layers);
    *image = (struct container_image){0};
}

static json_t *descriptor_follow(json_t *descriptor, bool is_manifest, document_getter *get,
                                 void *context, struct error *error)
{
    const char *digest = text_member(descriptor, "digest", "");
    if (!digest_take(digest, &(struct checksum){0}, error))
        return NULL;
    json_t *document = get(context, digest, is_manifest, error);
    if (!document)
        error_prefix(error, "its %s", is_manifest ? "manifest" : "configuration");
    return document;
}

/* A variant such as v3 needs more of the CPU, so the plain build is preferred. */
static json_t *index_choose(json_t *entries, struct error *error)
{
    json_t *chosen = NULL;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i), *platform = json_object_get(entry, "platform");
        const char *variant = text_member(platform, "variant", "");
        if (is_linux_amd64(platform) && (!*variant || !strcmp(variant, "v1")))
            return entry;
        if (is_linux_amd64(platform) && !chosen)
            chosen = entry;
    }
    if (!chosen)
        UNSUPPORTED(error, "it has no image for linux/amd64");
    return chosen;
}

static bool layers_take(json_t *descriptors, struct container_image *image, struct error *error)
{
    if (json_array_size(descriptors) != image->layer_count)
        return DAMAGED(error, "its manifest and its configuration list different layers");
    for (size_t i = 0; i < image->layer_count; i++) {
        json_t *descriptor = json_array_get(descriptors, i);
        const char *type = text_member(descriptor, "mediaType", "tar");
        if (!strstr(type, "tar") || strstr(type, "encrypted"))
            return UNSUPPORTED(error, "it has a layer of the type %.200s", type);
        if (!json_is_integer(json_object_get(descriptor, "size")) ||
            member_number(descriptor, "size") < 0)
            return DAMAGED(error, "its manifest lacks a layer's size");
        image->layers[i].size = (uint64_t)member_number(descriptor, "size");
        if (!digest_take(text_member(descriptor, "digest", ""), &image->layers[i].digest, error))
            return false;
    }
    return true;
}

static bool manifest_take(json_t *manifest, document_getter *get, void *context,
                          struct container_image *image, struct error *error)
{
    json_t *descriptor = json_object_get(manifest, "config");
    const char *type = text_member(descriptor, "mediaType", "");
    if (member_number(manifest, "schemaVersion") == 1)
        return UNSUPPORTED(error,
                           "it is in Docker's first format; push it again with a newer tool");
    if (strcmp(type, "application/vnd.oci.image.config.v1+json") != 0 &&
        strcmp(type, "application/vnd.docker.container.image.v1+json") != 0)
        return UNSUPPORTED(error, "it is not a container image, but of the type \"%.200s\"",
                           text_member(manifest, "artifactType", type));
    json_t *configuration = descriptor_follow(descriptor, false, get, context, error);
    bool ok = configuration && configuration_take(configuration, image, error);
    json_decref(configuration);
    return ok && layers_take(json_object_get(manifest, "layers"), image, error);
}

bool manifest_resolve(json_t *document, document_getter *get, void *context,
                      struct container_image *image, struct error *error)
{
    json_incref(document);
    for (unsigned depth = 0; json_object_get(document, "manifests"); depth++) {
        json_t *entry = index_choose(json_object_get(document, "manifests"), error), *next = NULL;
        if (entry && depth == INDEX_DEPTH_MAX)
            UNSUPPORTED(error, "its indexes nest over %d deep", INDEX_DEPTH_MAX);
        else if (entry)
            next = descriptor_follow(entry, true, get, context, error);
        json_decref(document);
        document = next;
    }
    bool ok = document && manifest_take(document, get, context, image, error);
    json_decref(document);
    return ok;
}

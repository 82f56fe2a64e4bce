/* Container images, made into ordinary ones: a disk, Debian's kernel, and an initramfs in which the
 * agent is the first process. The host verifies and decompresses layers, and a VM unpacks them. */
#pragma once

#include "common/container.h"
#include "common/reference.h"
#include "daemon/images/checksum.h"
#include "daemon/images/image.h"

enum { CONTAINER_LAYERS_MAX = 256, CONTAINER_DOCUMENT_LIMIT = 4 << 20 };

/* A part of a file that holds a tar archive, perhaps compressed. */
struct container_layer {
    struct path file;
    uint64_t offset, size;
    struct checksum digest;   /* of those bytes; empty if it is not known */
    struct checksum contents; /* of the archive itself; likewise */
};

struct container_image {
    json_t *settings; /* entrypoint, command, env, user and directory, where it has them */
    size_t layer_count;
    struct container_layer *layers;
};

/* manifest.c: the JSON documents of an image. */

/* Gets a document by its digest, which it has verified. NULL on failure. */
typedef json_t *document_getter(void *context, const char *digest, bool is_manifest,
                                struct error *error);

/* `expected` is a digest, or NULL. */
json_t *document_parse(const char *bytes, size_t size, const char *expected, struct error *error);

/* Goes from an index or a manifest to the image for this platform. The layers get no files. */
bool manifest_resolve(json_t *document, document_getter *get, void *context,
                      struct container_image *image, struct error *error);

/* Takes the settings, and makes room for the layers that the configuration lists. */
bool configuration_take(json_t *configuration, struct container_image *image, struct error *error);

/* Takes settings as an image's record has them. Returns a new object, or NULL. */
json_t *container_settings_check(json_t *given, struct error *error);

void container_image_free(struct container_image *image);

/* pull.c */

image_filler container_pull;

/* Whether the setting operator_registries has the reference's registry. */
bool container_is_open_to_operators(const struct service *service, const char *reference);

/* import.c */

image_unpacker container_import;

/* tar.c */

/* Whether the file is a tar archive, perhaps compressed, that holds neither a disk nor a VM. */
bool container_is_archive(const char *path);

/* Adds a plain archive's first members by name: [offset, size], or a link's target. */
bool tar_list(const char *path, json_t *members, struct error *error);

/* initramfs.c */

/* Writes the draft's kernel and initrd. Without settings, they are those of the unpacking VM. */
bool initramfs_write(struct image_draft *draft, json_t *settings, struct error *error);

/* Text that changes with whatever Berth adds to an image. NULL on failure. */
json_t *initramfs_version(const struct service *service, struct error *error);

/* Whether initramfs_write() made the file. */
bool initramfs_is_of_container(uv_file file);

/* The archive that follows such an initramfs in a VM with a GPU. Negative on failure. */
uv_file initramfs_open_gpu_driver(const struct service *service, struct error *error);

/* unpack.c */

/* Fills the draft. */
bool container_unpack(struct image_draft *draft, const struct container_image *image,
                      struct error *error);

/* Fails if an image's layers may not have that many bytes together. */
bool container_check_size(const struct service *service, uint64_t size, struct error *error);

/* Stored images: a disk, and perhaps a kernel to boot it with. They never change. A VM has hard
 * links to its image's files, so an image can be replaced or removed at any time. */
#pragma once

#include "daemon/service/fields.h"
#include "daemon/service/service.h"
#include "daemon/store/layers.h"

extern const struct field image_request_fields[];

/* These return new references, or NULL. */
json_t *images_describe(struct service *service, struct error *error);
json_t *image_describe(struct service *service, const char *name, struct error *error);
json_t *image_create(struct service *service, json_t *request, struct caller *caller,
                     struct error *error);

/* From the disk file that the caller sends. */
json_t *image_upload(struct service *service, const char *name, const char *format,
                     struct caller *caller, struct error *error);

bool image_remove(struct service *service, const char *name, struct error *error);

/* Links the files into a new VM's folder, and returns the `base` of its record. */
json_t *image_link(struct service *service, const char *name, const char *folder,
                   struct error *error);

/* For the sources of images. Each fills `folder` and adds "format", and "append" if it has one,
 * to `record`. */
struct image_draft {
    struct service *service;
    struct caller *caller;
    json_t *request, *record;
    struct path folder;
};

bool image_build(struct image_draft *draft, struct error *error);
bool image_commit(struct image_draft *draft, struct error *error);
bool image_import(struct image_draft *draft, struct error *error);
bool image_receive(struct image_draft *draft, struct error *error);
bool image_pull(struct image_draft *draft, struct error *error);

/* Makes the draft's disk from what a guest would see through the chain. */
struct chain;
bool image_flatten(struct image_draft *draft, const struct chain *chain, struct error *error);

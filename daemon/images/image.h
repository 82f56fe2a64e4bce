/* Stored images: a disk, and perhaps a kernel to boot it with. They never change. A VM has hard
 * links to its image's files, so an image can be replaced or removed at any time. */
#pragma once

#include "daemon/service/fields.h"
#include "daemon/service/service.h"
#include "daemon/store/layers.h"

extern const struct field image_request_fields[];

/* An image that is being made. Its source fills `folder`, and adds "format", "append" and
 * "warnings" to `record` where it has them. */
struct image_draft {
    struct service *service;
    struct caller *caller;
    const char *user; /* the caller's name */
    json_t *request, *record;
    struct path folder;
    bool is_current; /* the source has found that the stored image is what it would make */
    bool is_private; /* the source has used the caller's credentials */
};

typedef bool image_filler(struct image_draft *draft, struct error *error);

/* These return new references, or NULL. */
json_t *images_describe(struct service *service, struct error *error);
json_t *image_describe(struct service *service, const char *name, struct error *error);

/* Whether the image with this description needs no credentials, or `user` has pulled it. */
bool image_is_open_to(json_t *description, const char *user);

/* The caller passes the source that copies a VM, since this folder knows no VMs. `user` is
 * the caller's name. */
json_t *image_create(struct service *service, json_t *given, const char *user,
                     image_filler *from_vm, struct caller *caller, struct error *error);

/* Makes an image of the disk file that the caller sends. */
json_t *image_upload(struct service *service, const char *name, const char *format,
                     struct caller *caller, struct error *error);

bool image_remove(struct service *service, const char *name, struct error *error);

/* Links the files into a new VM's folder, and returns the `base` of its record. It may add a
 * default to the VM's settings. */
json_t *image_link(struct service *service, const char *name, const char *folder, json_t *settings,
                   struct error *error);

/* The same, but it returns the image's record. */
json_t *image_link_files(struct service *service, const char *name, const char *folder,
                         struct error *error);

/* Writes an "archive" of the image to the caller, or its disk as "raw" or "qcow2". */
bool image_export(struct service *service, const char *name, const char *format,
                  struct caller *caller, struct error *error);

struct artifact;

/* Returns what artifact_push_end() does. */
json_t *image_push(const char *name, struct artifact *artifact, struct error *error);

/* Whether building or pulling from that source again would give the image back. */
bool image_source_repeats(json_t *source);

/* The rest is for drafts and their sources. */

/* Fails if the name belongs to an image that the one with this record may not replace. */
bool image_check_name(struct service *service, const char *name, json_t *record,
                      struct error *error);

/* Whether the stored image has the "digest" and the "kit" of the draft's record. */
bool image_is_current(const struct image_draft *draft);

/* Notes in the stored image that the draft's user could pull it too. */
bool image_update_users(const struct image_draft *draft, struct error *error);

/* Waits until no other call has the name, so that jobs which need one image pull it once. */
bool image_claim_name(struct service *service, const char *name, struct caller *caller,
                      struct error *error);
bool image_try_claim_name(struct service *service, const char *name);
void image_release_name(struct service *service, const char *name);

/* Moves a scratch folder into the store. After a crash, the name has the old image or the new. */
bool image_install(struct service *service, const char *name, const char *folder, json_t *record,
                   struct error *error);

image_filler image_build, image_import, image_receive, image_pull;

/* For a file that image_export() wrote as an archive. */
bool image_is_export(const char *path);
bool image_take_export(struct image_draft *draft, const char *path, struct error *error);

typedef bool image_unpacker(struct image_draft *draft, const char *path, struct error *error);

enum image_origin { IMAGE_USERS_FILE, IMAGE_UPLOAD, IMAGE_DOWNLOAD };

/* Fills the draft from a disk or an archive. An upload may be moved there. */
bool image_take_file(struct image_draft *draft, const char *path, enum image_origin origin,
                     struct error *error);

struct chain;

struct image_capture {
    const struct chain *disk;
    unsigned overlay_count;               /* the layers under these are the VM's own image */
    const char *kernel, *initrd, *append; /* `kernel` is NULL if the VM boots through firmware */
};

/* Fills the draft from a stopped VM, without the VM's identity and deleted files. */
bool image_capture(struct image_draft *draft, const struct image_capture *capture,
                   struct error *error);

/* Where a message starts with the path of a temporary file, puts `name` there. Returns false. */
bool image_error_rename(struct error *error, const char *path, const char *name);

/* Takes the image whose manifest the artifact has. */
bool image_take_artifact(struct image_draft *draft, struct artifact *artifact, struct error *error);

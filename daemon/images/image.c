/* The image store: a folder for each image. */
#include "daemon/images/image.h"

#include <stdio.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/service/json_file.h"
#include "daemon/service/shared_store.h"
#include "daemon/store/base.h"
#include "daemon/store/folders.h"
#include "daemon/store/layers.h"
#include "daemon/store/warm_cache.h"

#define IMAGE_RECORD "image.json"

/* No host swaps two folders in one step. So an image that is being replaced waits in this folder
 * until its successor is in place, and goes back if that never happens. */
#define REPLACED_FOLDER "replaced-images"

#define PULLED_DISK_SIZE (INT64_C(10) << 30)

enum { CLAIM_POLL_MS = 50 };

static struct path image_folder(struct service *service, const char *name)
{
    return path_join(store_path(service, "images").text, name);
}

static bool replacement_finish(void *service, const char *folder, const char *name,
                               struct error *error)
{
    struct path old = path_join(folder, name), place = image_folder(service, name);
    if (!file_exists(place.text))
        return file_rename(old.text, place.text, error);
    return store_discard(service, old.text, error);
}

/* Finishes or undoes each replacement that has begun. */
static bool replacements_finish(struct service *service, struct error *error)
{
    struct path folder = store_path(service, REPLACED_FOLDER);
    return !file_exists(folder.text) ||
           folder_visit(folder.text, replacement_finish, service, error);
}

static void replacements_finish_or_log(struct service *service)
{
    struct error error;
    if (!replacements_finish(service, &error))
        error_log(&error, "cannot finish replacing an image");
}

/* Replacements are finished first, so that nobody sees what a crash left half done. */
static void images_lock(struct service *service)
{
    store_lock(service);
    replacements_finish_or_log(service);
}

static void images_unlock(struct service *service)
{
    store_unlock(service);
}

static bool image_require(struct service *service, const char *name, struct error *error)
{
    return name_check("image name", name, error) &&
           (file_exists(image_folder(service, name).text) ||
            error_set(error, ERR_IMAGE_NOT_FOUND,
                      "there is no image named %s; `berth image ls` lists them, and `berth image "
                      "build` makes one",
                      name));
}

static json_t *image_read(struct service *service, const char *name, struct error *error)
{
    if (!image_require(service, name, error))
        return NULL;
    return json_file_read(path_join(image_folder(service, name).text, IMAGE_RECORD).text, error);
}

static json_t *description_read(struct service *service, const char *name, struct error *error)
{
    json_t *image = image_read(service, name, error);
    if (!image)
        return NULL;
    json_t *description = json_pack("{ss}", "name", name);
    json_object_update_new(description, image);
    json_object_del(description, "version");
    json_object_del(description, "checksums");
    json_object_del(description, "kit");
    json_object_set_new(description, "created", time_text(json_object_get(description, "created")));
    return description;
}

json_t *image_describe(struct service *service, const char *name, struct error *error)
{
    images_lock(service);
    json_t *description = description_read(service, name, error);
    images_unlock(service);
    return description;
}

struct listing {
    struct service *service;
    json_t *images;
};

static bool list_one(void *context, const char *folder, const char *name, struct error *error)
{
    (void)folder;
    struct listing *listing = context;
    json_t *image = description_read(listing->service, name, error);
    if (image)
        json_array_append_new(listing->images, image);
    else
        error_log(error, "cannot list the image %s", name);
    return true;
}

json_t *images_describe(struct service *service, struct error *error)
{
    struct listing listing = {service, json_array()};
    images_lock(service);
    bool ok = folder_visit(store_path(service, "images").text, list_one, &listing, error);
    images_unlock(service);
    if (ok)
        return listing.images;
    json_decref(listing.images);
    return NULL;
}

bool image_remove(struct service *service, const char *name, struct error *error)
{
    images_lock(service);
    /* A predecessor that is still waiting would come back in the image's place. */
    bool ok = image_require(service, name, error) && replacements_finish(service, error);
    if (ok)
        ok = store_discard(service, image_folder(service, name).text, error);
    warm_cache_forget_image(service, name);
    images_unlock(service);
    return ok;
}

static bool files_link(const char *from, const char *to, struct error *error)
{
    static const char *const names[] = {IMAGE_DISK, IMAGE_KERNEL, IMAGE_INITRD};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if ((i == 0 || file_exists(path_join(from, names[i]).text)) &&
            !layer_link(from, to, names[i], error))
            return false;
    }
    return true;
}

json_t *image_link_files(struct service *service, const char *name, const char *folder,
                         struct error *error)
{
    images_lock(service);
    json_t *image = image_read(service, name, error);
    bool ok = image && files_link(image_folder(service, name).text, folder, error);
    images_unlock(service);
    if (!ok)
        json_decref(image);
    return ok ? image : NULL;
}

json_t *image_link(struct service *service, const char *name, const char *folder, json_t *settings,
                   struct error *error)
{
    json_t *image = image_link_files(service, name, folder, error);
    if (!image)
        return NULL;
    /* Publishers leave next to no room in a cloud image, whose guest grows into what it gets. */
    if (json_object_get(json_object_get(image, "source"), "url") &&
        member_number(image, "size") < PULLED_DISK_SIZE && !member_number(settings, "disk_size"))
        json_object_set_new(settings, "disk_size", json_integer(PULLED_DISK_SIZE));
    json_t *base =
        base_of_image(folder, text_member(image, "format", ""), json_object_get(image, "append"),
                      json_object_get(image, "checksums"));
    json_decref(image);
    return base;
}

bool image_source_repeats(json_t *source)
{
    return json_object_get(source, "recipe") || json_object_get(source, "url") ||
           json_object_get(source, "reference");
}

/* Building or pulling again brings an image up to date. Anything else would lose it. */
static bool may_install(struct service *service, const char *name, json_t *record,
                        struct error *error)
{
    if (!file_exists(image_folder(service, name).text))
        return true;
    json_t *present = image_read(service, name, error);
    if (!present)
        error_log(error, "cannot tell where the image %s came from", name);
    json_t *source = json_object_get(record, "source");
    bool is_update =
        image_source_repeats(source) && json_equal(json_object_get(present, "source"), source);
    json_decref(present);
    return is_update || error_set(error, ERR_IMAGE_EXISTS,
                                  "an image named %s exists; choose another name, or remove it "
                                  "with `berth image rm %s`",
                                  name, name);
}

bool image_check_name(struct service *service, const char *name, json_t *record,
                      struct error *error)
{
    images_lock(service);
    bool ok = may_install(service, name, record, error);
    images_unlock(service);
    return ok;
}

bool image_is_current(const struct image_draft *draft)
{
    struct error absent; /* it is then made */
    images_lock(draft->service);
    json_t *present = image_read(draft->service, text_member(draft->request, "name", ""), &absent);
    images_unlock(draft->service);
    bool is_current =
        json_equal(json_object_get(present, "digest"), json_object_get(draft->record, "digest")) &&
        json_equal(json_object_get(present, "kit"), json_object_get(draft->record, "kit"));
    json_decref(present);
    return is_current;
}

bool image_is_open_to(json_t *description, const char *user)
{
    json_t *users = json_object_get(description, "private_to");
    for (size_t i = 0; i < json_array_size(users); i++)
        if (!strcmp(item_text(users, i), user))
            return true;
    return !users;
}

/* An image that anybody has got without credentials is no secret. */
bool image_update_users(const struct image_draft *draft, struct error *error)
{
    const char *name = text_member(draft->request, "name", "");
    images_lock(draft->service);
    json_t *record = image_read(draft->service, name, error);
    json_t *users = json_object_get(record, "private_to");
    bool ok = record;
    if (users && (!draft->is_private || !image_is_open_to(record, draft->user))) {
        if (draft->is_private)
            json_array_append_new(users, text_from(draft->user));
        else
            json_object_del(record, "private_to");
        struct path path = path_join(image_folder(draft->service, name).text, IMAGE_RECORD);
        ok = json_file_write(path.text, record, error);
    }
    images_unlock(draft->service);
    json_decref(record);
    return ok;
}

static struct path claim_of(const char *name)
{
    struct path claim;
    snprintf(claim.text, sizeof claim.text, "image-%s", name);
    return claim;
}

bool image_try_claim_name(struct service *service, const char *name)
{
    uv_file lock;
    if (!store_try_lock_file(service->store.text, claim_of(name).text, true, &lock))
        return false;
    service_lock(service);
    bool is_free = !json_object_get(service->claimed_images, name);
    if (is_free)
        json_object_set_new(service->claimed_images, name, json_integer(lock));
    service_unlock(service);
    if (!is_free)
        file_close(lock);
    return is_free;
}

bool image_claim_name(struct service *service, const char *name, struct caller *caller,
                      struct error *error)
{
    for (bool has_waited = false; !caller->is_gone(caller); has_waited = true) {
        if (image_try_claim_name(service, name))
            return true;
        uv_sleep(CLAIM_POLL_MS);
        if (!has_waited)
            caller->progress(caller,
                             json_pack("{ss}", "message", "Waiting for another pull of it"));
    }
    return error_caller_gone(error);
}

void image_release_name(struct service *service, const char *name)
{
    service_lock(service);
    uv_file lock = (uv_file)member_number(service->claimed_images, name);
    json_object_del(service->claimed_images, name);
    service_unlock(service);
    file_close(lock);
}

static bool image_set_aside(struct service *service, const char *name, struct error *error)
{
    struct path place = image_folder(service, name);
    struct path folder = store_path(service, REPLACED_FOLDER);
    if (!file_exists(place.text))
        return true;
    if (!folder_create(folder.text, error))
        return false;
    warm_cache_forget_image(service, name);
    return file_rename(place.text, path_join(folder.text, name).text, error);
}

bool image_install(struct service *service, const char *name, const char *folder, json_t *record,
                   struct error *error)
{
    if (!json_file_write(path_join(folder, IMAGE_RECORD).text, record, error))
        return false;
    images_lock(service);
    bool ok = may_install(service, name, record, error) && image_set_aside(service, name, error);
    if (ok)
        ok = file_rename(folder, image_folder(service, name).text, error);
    replacements_finish_or_log(service);
    images_unlock(service);
    return ok;
}

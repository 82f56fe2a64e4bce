#include "daemon/images/image.h"

#include "common/text.h"
#include "daemon/service/fields.h"
#include "daemon/service/json_file.h"
#include "daemon/store/base.h"
#include "daemon/store/chain.h"
#include "daemon/store/folders.h"
#include "daemon/store/layers.h"
#include "daemon/store/warm_cache.h"

#define IMAGE_RECORD "image.json"

const struct field image_request_fields[] = {
    {"name", FIELD_NAME, .required = true},
    {"recipe", FIELD_NAME, .traits = 0},
    {"vm", FIELD_NAME, .traits = 0},
    {"file", FIELD_PATH, .traits = 0},
    {"url", FIELD_TEXT, .min = 1, .max = 8192, .is_privileged = true},
    {"checksum", FIELD_TEXT, .min = 1, .max = 8192},
    {"proxy", FIELD_TEXT, .max = 1024},
    {"no_proxy", FIELD_TEXT, .max = 8192},
    {"format", FIELD_CHOICE, .choices = FORMAT_CHOICES},
    {"allow_backing", FIELD_PATH, .traits = 0},
    {0},
};

static const struct source {
    const char *field;
    bool (*fill)(struct image_draft *draft, struct error *error);
} sources[] = {
    {"recipe", image_build},
    {"file", image_import},
    {"url", image_pull},
    {"vm", image_commit},
};

static struct path image_folder(struct service *service, const char *name)
{
    return path_join(path_join(service->folder.text, "images").text, name);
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

json_t *image_describe(struct service *service, const char *name, struct error *error)
{
    uv_mutex_lock(&service->images_lock);
    json_t *image = image_read(service, name, error);
    uv_mutex_unlock(&service->images_lock);
    if (!image)
        return NULL;
    json_t *description = json_pack("{ss}", "name", name);
    json_object_update_new(description, image);
    json_object_del(description, "version");
    json_object_del(description, "checksums");
    json_object_set_new(description, "created", time_text(json_object_get(description, "created")));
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
    json_t *image = image_describe(listing->service, name, error);
    if (image)
        json_array_append_new(listing->images, image);
    return true;
}

json_t *images_describe(struct service *service, struct error *error)
{
    struct listing listing = {service, json_array()};
    if (folder_visit(path_join(service->folder.text, "images").text, list_one, &listing, error))
        return listing.images;
    json_decref(listing.images);
    return NULL;
}

bool image_remove(struct service *service, const char *name, struct error *error)
{
    uv_mutex_lock(&service->images_lock);
    bool ok = image_require(service, name, error) &&
              store_discard(service, image_folder(service, name).text, error);
    warm_cache_forget_image(service, name);
    uv_mutex_unlock(&service->images_lock);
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

json_t *image_link(struct service *service, const char *name, const char *folder,
                   struct error *error)
{
    uv_mutex_lock(&service->images_lock);
    json_t *image = image_read(service, name, error), *base = NULL;
    struct path from = image_folder(service, name);
    if (image && files_link(from.text, folder, error))
        base = base_of_image(folder, text_member(image, "format", ""),
                             json_object_get(image, "append"), json_object_get(image, "checksums"));
    uv_mutex_unlock(&service->images_lock);
    json_decref(image);
    return base;
}

static bool file_seal(void *checksums, const char *folder, const char *name, struct error *error)
{
    struct path path = path_join(folder, name);
    uv_file file = file_open(path.text, UV_FS_O_RDWR, error); /* Windows syncs no other */
    bool ok = file >= 0 && file_check(file_sync(file), "write", path.text, error);
    file_close(file);
    return ok && !json_object_set_new(checksums, name, layer_checksum(folder, name, error));
}

static bool draft_finish(struct image_draft *draft, struct error *error)
{
    const char *folder = draft->folder.text;
    struct path disk = path_join(folder, IMAGE_DISK);
    struct chain_source source = {.path = disk.text,
                                  .format = text_member(draft->record, "format", NULL)};
    struct chain chain = {0};
    uv_stat_t status;
    bool ok = chain_open(&chain, &source, error) && file_stat(disk.text, &status, error);
    if (ok) {
        json_object_update_new(
            draft->record,
            json_pack("{sI ss sI sI sb}", "created", (json_int_t)wall_clock_now(), "format",
                      block_format_name(chain.layers[0].format), "size", (json_int_t)chain.size,
                      "used", (json_int_t)status.st_blocks * 512, "has_kernel",
                      file_exists(path_join(folder, IMAGE_KERNEL).text)));
    }
    chain_close(&chain);
    json_object_set_new(draft->record, "checksums", json_object());
    return ok &&
           folder_visit(folder, file_seal, json_object_get(draft->record, "checksums"), error) &&
           json_file_write(path_join(folder, IMAGE_RECORD).text, draft->record, error);
}

/* Building or pulling again brings an image up to date. Anything else would lose it. */
static bool may_install(struct image_draft *draft, const char *name, struct error *error)
{
    if (!file_exists(image_folder(draft->service, name).text))
        return true;
    json_t *present = image_read(draft->service, name, error);
    json_t *source = json_object_get(draft->record, "source");
    bool is_update = (json_object_get(source, "recipe") || json_object_get(source, "url")) &&
                     json_equal(json_object_get(present, "source"), source);
    json_decref(present);
    return is_update || error_set(error, ERR_IMAGE_EXISTS,
                                  "an image named %s exists; choose another name, or remove it "
                                  "with `berth image rm %s`",
                                  name, name);
}

static bool draft_install(struct image_draft *draft, const char *name, struct error *error)
{
    struct service *service = draft->service;
    struct path folder = image_folder(service, name);
    uv_mutex_lock(&service->images_lock);
    bool ok = may_install(draft, name, error) &&
              (!file_exists(folder.text) || store_discard(service, folder.text, error)) &&
              file_rename(draft->folder.text, folder.text, error);
    if (ok)
        warm_cache_forget_image(service, name);
    uv_mutex_unlock(&service->images_lock);
    return ok;
}

static const struct source *source_choose(json_t *request, struct error *error)
{
    const struct source *chosen = NULL;
    unsigned count = 0;
    for (size_t i = 0; i < sizeof sources / sizeof *sources; i++) {
        if (json_object_get(request, sources[i].field)) {
            chosen = &sources[i];
            count++;
        }
    }
    if (count != 1)
        error_set(error, ERR_INVALID_FIELD,
                  "an image needs exactly one of url, recipe, file and vm");
    else if (json_object_get(request, "checksum") && !json_object_get(request, "url"))
        error_set(error, ERR_INVALID_FIELD, "checksum is for a download, so it needs url");
    else
        return chosen;
    return NULL;
}

/* Consumes the draft's request. */
static json_t *image_make(struct image_draft *draft, const struct source *source,
                          struct error *error)
{
    const char *name = text_member(draft->request, "name", "");
    json_t *image = NULL;
    if (source && service_scratch(draft->service, &draft->folder, error)) {
        draft->record = json_pack("{s{sO}}", "source", source->field,
                                  json_object_get(draft->request, source->field));
        if (may_install(draft, name, error) && source->fill(draft, error) &&
            draft_finish(draft, error) && draft_install(draft, name, error))
            image = image_describe(draft->service, name, error);
        else
            file_remove(draft->folder.text, &(struct error){0});
    }
    json_decref(draft->record);
    json_decref(draft->request);
    return image;
}

json_t *image_create(struct service *service, json_t *request, struct caller *caller,
                     struct error *error)
{
    struct image_draft draft = {.service = service,
                                .caller = caller,
                                .request =
                                    fields_apply(image_request_fields, NULL, request, error)};
    return image_make(&draft, draft.request ? source_choose(draft.request, error) : NULL, error);
}

json_t *image_upload(struct service *service, const char *name, const char *format,
                     struct caller *caller, struct error *error)
{
    struct image_draft draft = {
        .service = service,
        .caller = caller,
        .request = json_pack("{ss ss* ss}", "name", name, "format", format, "upload", name)};
    return image_make(&draft, &(struct source){"upload", image_receive}, error);
}

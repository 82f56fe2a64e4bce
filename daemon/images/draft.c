/* Making an image: a source fills a scratch folder, which then goes into the store in one step. */
#include "common/text.h"
#include "daemon/images/container/container.h"
#include "daemon/images/container/registry.h"
#include "daemon/service/json_file.h"
#include "daemon/store/chain.h"
#include "daemon/store/folders.h"

const struct field image_request_fields[] = {
    {"name", FIELD_NAME, .traits = 0},
    {"reference", FIELD_TEXT, .min = 1, .max = REFERENCE_LIMIT},
    {"credentials", FIELD_OBJECT, .members = credential_fields},
    {"recipe", FIELD_NAME, .traits = 0},
    {"vm", FIELD_NAME, .traits = 0},
    {"file", FIELD_PATH, .traits = 0},
    {"url", FIELD_TEXT, .min = 1, .max = 8192, .is_privileged = true},
    {"checksum", FIELD_TEXT, .min = 1, .max = 8192},
    {"proxy", FIELD_TEXT, .max = 1024, .is_privileged = true},
    {"no_proxy", FIELD_TEXT, .max = 8192, .is_privileged = true},
    {"format", FIELD_CHOICE, .choices = FORMAT_CHOICES},
    {"allow_backing", FIELD_PATH, .traits = 0},
    {0},
};

struct source {
    const char *field;
    image_filler *fill;
    const char *user;
};

/* Syncs a file of the draft, and records its checksum. */
static bool file_seal(void *checksums, const char *folder, const char *name, struct error *error)
{
    struct path path = path_join(folder, name);
    uv_file file = file_open(path.text, UV_FS_O_RDWR, error); /* Windows syncs only writable ones */
    bool ok = file >= 0 && file_check(file_sync(file), "write", path.text, error);
    file_close(file);
    return ok && !json_object_set_new(checksums, name, layer_checksum(folder, name, NULL, error));
}

static bool draft_describe(struct image_draft *draft, struct error *error)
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
    return ok;
}

static bool draft_complete(struct image_draft *draft, const char *name, image_filler *fill,
                           struct error *error)
{
    const char *folder = draft->folder.text;
    if (!image_check_name(draft->service, name, draft->record, error))
        return false;
    if (!fill(draft, error))
        return false;
    if (draft->is_current)
        return image_update_users(draft, error);
    if (draft->is_private)
        json_object_set_new(draft->record, "private_to", json_pack("[o]", text_from(draft->user)));
    if (!draft_describe(draft, error))
        return false;
    json_object_set_new(draft->record, "checksums", json_object());
    if (!folder_visit(folder, file_seal, json_object_get(draft->record, "checksums"), error))
        return false;
    return image_install(draft->service, name, folder, draft->record, error);
}

static json_t *image_make(struct service *service, json_t *request, struct source source,
                          struct caller *caller, struct error *error)
{
    struct image_draft draft = {service, caller, source.user, .request = request};
    if (!service_scratch(service, &draft.folder, error))
        return NULL;
    const char *name = text_member(request, "name", "");
    draft.record =
        json_pack("{s{sO}}", "source", source.field, json_object_get(request, source.field));
    bool ok = draft_complete(&draft, name, source.fill, error);
    json_decref(draft.record);
    if (!ok || draft.is_current)
        store_discard_scratch(draft.folder.text);
    return ok ? image_describe(service, name, error) : NULL;
}

static json_t *image_make_from_registry(struct service *service, json_t *request,
                                        struct source source, struct caller *caller,
                                        struct error *error)
{
    struct reference reference;
    if (!reference_parse(text_member(request, "reference", ""), &reference, error))
        return NULL;
    json_object_set_new(request, "reference", json_string(reference.text));
    json_object_update_missing_new(request, json_pack("{ss}", "name", reference.image_name));
    const char *name = text_member(request, "name", "");
    if (!image_claim_name(service, name, caller, error))
        return NULL;
    json_t *image = image_make(service, request, source, caller, error);
    image_release_name(service, name);
    return image;
}

static bool source_choose(json_t *request, image_filler *from_vm, struct source *chosen,
                          struct error *error)
{
    const struct source sources[] = {{"recipe", .fill = image_build},
                                     {"file", .fill = image_import},
                                     {"url", .fill = image_pull},
                                     {"reference", .fill = container_pull},
                                     {"vm", .fill = from_vm}};
    unsigned count = 0;
    for (size_t i = 0; i < sizeof sources / sizeof *sources; i++) {
        if (json_object_get(request, sources[i].field)) {
            *chosen = sources[i];
            count++;
        }
    }
    if (count != 1)
        return error_set(error, ERR_INVALID_FIELD,
                         "an image needs exactly one of url, reference, recipe, file and vm");
    if (!json_object_get(request, "name") && !json_object_get(request, "reference"))
        return error_set(error, ERR_MISSING_FIELD, "name is required");
    if (json_object_get(request, "checksum") && !json_object_get(request, "url"))
        return error_set(error, ERR_INVALID_FIELD, "checksum is for a download, so it needs url");
    return true;
}

json_t *image_create(struct service *service, json_t *given, const char *user,
                     image_filler *from_vm, struct caller *caller, struct error *error)
{
    json_t *request = fields_apply(image_request_fields, NULL, given, error), *image = NULL;
    struct source source = {0};
    bool ok = request && source_choose(request, from_vm, &source, error);
    source.user = user;
    if (ok)
        image = (source.fill == container_pull ? image_make_from_registry : image_make)(
            service, request, source, caller, error);
    json_decref(request);
    return image;
}

json_t *image_upload(struct service *service, const char *name, const char *format,
                     struct caller *caller, struct error *error)
{
    json_t *request = json_pack("{ss ss* ss}", "name", name, "format", format, "upload", name);
    json_t *image = image_make(service, request, (struct source){"upload", .fill = image_receive},
                               caller, error);
    json_decref(request);
    return image;
}

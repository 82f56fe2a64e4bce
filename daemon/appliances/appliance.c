/* Finds an appliance's description, in an archive or not, and has it read. */
#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/appliances/internal.h"
#include "daemon/images/download.h"
#include "daemon/images/packed.h"
#include "daemon/store/chain.h"
#include "daemon/store/folders.h"

const struct field appliance_fields[] = {
    {"name", FIELD_NAME, .traits = 0},
    {"file", FIELD_PATH, .traits = 0},
    {"url", FIELD_TEXT, .min = 1, .max = PATH_LIMIT - 1, .is_privileged = true},
    {"checksum", FIELD_TEXT, .min = 1, .max = 8192},
    {"proxy", FIELD_TEXT, .max = 1024, .is_privileged = true},
    {"no_proxy", FIELD_TEXT, .max = 8192, .is_privileged = true},
    {"allow_backing", FIELD_PATH, .traits = 0},
    {0},
};

#define DESCRIPTIONS ENDINGS(".ovf", ".vbox")

struct appliance *appliance_create(struct service *service, json_t *request, struct caller *caller,
                                   struct error *error)
{
    struct appliance *appliance = calloc(1, sizeof *appliance);
    if (!appliance) {
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
        return NULL;
    }
    if (!service_scratch(service, &appliance->scratch, error)) {
        free(appliance);
        return NULL;
    }
    appliance->service = service;
    appliance->caller = caller;
    appliance->request = request;
    appliance->folder = path_join(appliance->scratch.text, "files");
    appliance->folders =
        (struct disk_folders){text_member(request, "allow_backing", NULL), appliance->folder.text,
                              .is_unpacked = true, .known = json_object()};
    /* A seed with a new instance id would make cloud-init set the guest up again. */
    appliance->settings =
        json_pack("{sb sb ss}", "cloud_init", false, "keyboard", true, "network", "none");
    appliance->notes = json_array();
    return appliance;
}

void appliance_destroy(struct appliance *appliance)
{
    if (!appliance)
        return;
    store_discard_scratch(appliance->scratch.text);
    disk_folders_close(&appliance->folders);
    json_decref(appliance->settings);
    json_decref(appliance->notes);
    free(appliance->checksums);
    free(appliance);
}

static bool description_read(struct appliance *appliance, struct error *error)
{
    struct xml *root = xml_load(appliance->description.text, error);
    bool ok = root;
    if (ok && !strcmp(root->name, "Envelope"))
        ok = appliance_load_checksums(appliance, error) && ovf_read(appliance, root, error);
    else if (ok && !strcmp(root->name, "VirtualBox"))
        ok = vbox_read(appliance, root, error);
    else if (ok)
        ok = error_set(error, ERR_INVALID_FILE, "its XML is neither an OVF nor a .vbox file");
    xml_free(root);
    return ok;
}

/* Returns how many files of the folder have such an ending, and gives the first. */
static size_t files_count(const char *folder, const char *const *endings, struct path *first)
{
    json_t *paths = json_array();
    files_collect(folder, endings, paths);
    size_t count = json_array_size(paths);
    *first = path_of(item_text(paths, 0));
    json_decref(paths);
    return count;
}

static bool folder_read(struct appliance *appliance, struct error *error)
{
    struct path metadata;
    bool is_box = files_count(appliance->folder.text, ENDINGS("metadata.json"), &metadata);
    size_t count = files_count(appliance->folder.text, DESCRIPTIONS, &appliance->description);
    if (count > 1)
        return error_set(error, ERR_INVALID_FILE,
                         "it has %u .ovf and .vbox files; unpack it, and give one",
                         (unsigned)count);
    if (!count && !is_box)
        return error_set(error, ERR_INVALID_FILE,
                         "it has no .ovf or .vbox file, and is no Vagrant box; `berth image "
                         "import` takes disk images");
    bool ok = count ? description_read(appliance, error)
                    : vagrant_read_disks(appliance, metadata.text, error);
    if (ok && is_box)
        vagrant_complete(appliance);
    return ok;
}

static bool archive_read(struct appliance *appliance, const char *path, struct error *error)
{
    return packed_extract(path, appliance->folder.text, appliance->caller, error) &&
           folder_read(appliance, error);
}

static bool refuse_kind(struct error *error)
{
    return error_set(error, ERR_INVALID_FILE,
                     "it is no OVA, .ovf, .vbox or Vagrant box; `berth image import` takes disk "
                     "images");
}

static bool file_read_in_place(struct appliance *appliance, const char *path, struct error *error)
{
    uv_stat_t status;
    uv_file file = input_open(path, UV_FS_O_RDONLY, &status, error);
    if (file < 0)
        return false;
    file_close(file);
    if (file_is_packed(path))
        return archive_read(appliance, path, error);
    if (!name_ends_in(path, ENDINGS(".ovf", ".vbox", ".vbox-prev", ".xml")))
        return refuse_kind(error);
    appliance->folder = path_parent(path);
    appliance->folders.is_unpacked = false;
    appliance->description = path_of(path);
    return description_read(appliance, error);
}

/* The last part of the source's path or URL, without a URL's query. */
static struct path source_leaf(const struct appliance *appliance)
{
    struct path url = path_of(text_member(appliance->request, "url", ""));
    url.text[strcspn(url.text, "?#")] = '\0';
    return path_of(path_leaf(text_member(appliance->request, "file", url.text)));
}

static bool download_read(void *context, const char *path, struct error *error)
{
    struct appliance *appliance = context;
    if (file_is_packed(path))
        return archive_read(appliance, path, error);
    struct path name = url_unescape(source_leaf(appliance).text);
    if (!name_ends_in(name.text, DESCRIPTIONS))
        return refuse_kind(error);
    appliance->url = text_member(appliance->request, "url", "");
    return packed_place(appliance->folder.text, name.text, &appliance->description, error) &&
           file_copy(path, appliance->description.text, error) &&
           description_read(appliance, error);
}

struct path appliance_upload(const struct appliance *appliance)
{
    return path_join(appliance->scratch.text, "upload");
}

static int order_compare(const void *one, const void *other)
{
    const struct appliance_disk *a = one, *b = other;
    return (a->order > b->order) - (a->order < b->order);
}

static bool source_read(struct appliance *appliance, struct error *error)
{
    json_t *request = appliance->request;
    const char *file = text_member(request, "file", NULL), *url = text_member(request, "url", NULL);
    struct pull_request pull = {appliance->service, appliance->caller, request,
                                download_read,      appliance,         NULL};
    if (file)
        return file_read_in_place(appliance, file, error);
    if (url && !text_is_url(url))
        return error_set(error, ERR_INVALID_FIELD, "url must start with http:// or https://");
    if (url)
        return pull_file(&pull, url, text_member(request, "checksum", NULL), error);
    struct path upload = appliance_upload(appliance);
    return archive_read(appliance, upload.text, error) && file_remove(upload.text, error);
}

bool appliance_read(struct appliance *appliance, struct error *error)
{
    struct path stem = url_unescape(source_leaf(appliance).text);
    if (strrchr(stem.text, '.'))
        *strrchr(stem.text, '.') = '\0';
    appliance_set_name(appliance, "imported");
    appliance_set_name(appliance, stem.text);
    if (!source_read(appliance, error))
        return false;
    qsort(appliance->disks, appliance->disk_count, sizeof *appliance->disks, order_compare);
    return appliance->disk_count ||
           error_set(error, ERR_INVALID_FILE, "the VM has no disk to boot from");
}

bool appliance_fail(const struct appliance *appliance, struct error *error)
{
    if (appliance->folders.is_unpacked)
        packed_error_trim(error, appliance->folder.text);
    packed_error_trim(error, appliance->scratch.text);
    json_t *request = appliance->request;
    return error_prefix(error, "cannot import %.300s",
                        text_member(request, "file", text_member(request, "url", "the upload")));
}

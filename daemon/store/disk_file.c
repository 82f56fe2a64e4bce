#include "daemon/store/disk_file.h"

#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/store/chain.h"
#include "devices/block/foreign/vmdk_descriptor.h"
#include "host/identity.h"

enum { PROBE_SIZE = 4096, SEARCH_DEPTH = 3, SEARCH_ENTRIES = 65536 };

#define ALLOW "; if you trust that, allow its folder with --allow-backing"

static bool is_descriptor(uv_file file)
{
    char start[PROBE_SIZE + 1] = "";
    return file_read(file, start, PROBE_SIZE, 0) > 0 && vmdk_is_descriptor(start);
}

static bool file_describe(struct disk_file *file, const char *format, struct error *error)
{
    struct block_layer *layer = &file->layer;
    if (format && !block_format_parse(format, &layer->format))
        return error_set(error, ERR_UNSUPPORTED_IMAGE, "unknown format \"%s\"", format);
    if ((!format || layer->format == BLOCK_VMDK) && is_descriptor(layer->file)) {
        size_t size;
        layer->format = BLOCK_VMDK;
        file->descriptor = file_load(file->path.text, VMDK_DESCRIPTOR_LIMIT, &size, error);
        return file->descriptor &&
               vmdk_descriptor_identify(file->descriptor, &file->description, error) &&
               vmdk_descriptor_measure(file->descriptor, &file->description.size, error);
    }
    if (!format && !(block_name_check(file->path.text, error) &&
                     block_format_detect(layer->file, &layer->format, error)))
        return false;
    return block_layer_glance(*layer, &file->description, error);
}

bool disk_file_open(struct disk_file *file, const char *path, const char *format,
                    struct error *error)
{
    uv_stat_t status;
    *file = (struct disk_file){.path = path_of(path),
                               .layer.file = input_open(path, UV_FS_O_RDONLY, &status, error)};
    if (file->layer.file < 0)
        return false;
    if (!file_describe(file, format, error))
        return error_prefix(error, "%s", path);
    return file->description.size || error_set(error, ERR_DAMAGED_IMAGE, "%s is empty", path);
}

void disk_file_close(struct disk_file *file)
{
    file_close(file->layer.file);
    free(file->descriptor);
}

void disk_folders_close(struct disk_folders *folders)
{
    json_decref(folders->known);
    json_decref(folders->scanned);
}

static bool folder_has(const char *folder, const char *real_path)
{
    struct error missing;
    struct path real;
    return folder && path_resolve(folder, &real, &missing) && path_is_within(real_path, real.text);
}

/* Windows would log in to a server just to look at one of its paths. */
static bool may_look_at(const struct disk_folders *folders, const char *path)
{
    if (!folders->allowed && !folders->own)
        return false;
    return strspn(path, "/\\") < 2 || (folders->own && path_is_within(path, folders->own)) ||
           (folders->allowed && path_is_within(path, folders->allowed));
}

static bool path_approve(const struct disk_folders *folders, const char *holder, const char *path,
                         struct path *real, struct error *error)
{
    bool may_look = may_look_at(folders, path),
         exists = may_look && path_resolve(path, real, error);
    bool is_own = exists && folder_has(folders->own, real->text);
    if (is_own || (exists && folder_has(folders->allowed, real->text)))
        return (is_own && folders->is_unpacked) || host_identity_check_path(real->text, error);
    /* Whoever sends an archive must learn nothing about the host's files. */
    if (folders->is_unpacked)
        return error_set(error, ERR_BACKING_NOT_ALLOWED,
                         "%s names the file %s, which did not come with it", holder, path);
    if (may_look && !exists)
        return error_prefix(error, "%s", holder);
    return error_set(error, ERR_BACKING_NOT_ALLOWED, "%s names the file %s" ALLOW, holder,
                     exists ? real->text : path);
}

static struct path path_beside(const char *holder, const char *name)
{
    return path_is_absolute(name) ? path_of(name) : path_join(path_parent(holder).text, name);
}

static bool case_match(void *wanted, const char *folder, const char *name, struct error *error)
{
    (void)error;
    struct path *path = wanted;
    if (strcasecmp(name, path_leaf(path->text)) == 0)
        *path = path_join(folder, name);
    return true;
}

/* Tries ever shorter ends of the name beside the holder, and last its leaf in any letter case. */
bool disk_folders_find(const struct disk_folders *folders, const char *holder, const char *name,
                       struct path *found, struct error *error)
{
    struct path slashed = path_of(name), folder = path_parent(holder);
    for (char *at = slashed.text; (at = strchr(at, '\\'));)
        *at = '/';
    if (path_approve(folders, holder, path_beside(holder, slashed.text).text, found, error))
        return true;
    /* A file that is still where it was has not moved, and one of the same name is another. */
    if (!folders->is_unpacked && error->code == ERR_BACKING_NOT_ALLOWED &&
        strspn(slashed.text, "/") < 2)
        return false;
    bool is_absolute = *slashed.text == '/' || (*slashed.text && slashed.text[1] == ':');
    struct error also;
    for (const char *end = slashed.text; is_absolute && (end = strchr(end, '/'));)
        if (path_approve(folders, holder, path_join(folder.text, ++end).text, found, &also))
            return true;
    if (!is_absolute && strchr(slashed.text, '/'))
        return false;
    struct path near = path_join(folder.text, path_leaf(slashed.text));
    return folder_visit(folder.text, case_match, &near, &also) &&
           path_approve(folders, holder, near.text, found, &also);
}

bool name_ends_in(const char *name, const char *const *endings)
{
    for (size_t length = strlen(name); *endings; endings++)
        if (length >= strlen(*endings) && !strcasecmp(name + length - strlen(*endings), *endings))
            return true;
    return false;
}

struct collection {
    const char *const *endings;
    json_t *paths;
    unsigned depth, entries;
};

/* macOS adds a file that starts with "._" for each one that it packs. */
static bool entry_collect(void *context, const char *folder, const char *name, struct error *error)
{
    struct collection *collection = context;
    struct path path = path_join(folder, name);
    uv_stat_t status;
    if (!strncmp(name, "._", 2) || !file_stat_link(path.text, &status, error))
        return true;
    if ((status.st_mode & S_IFMT) != S_IFDIR) {
        if (name_ends_in(name, collection->endings))
            json_array_append_new(collection->paths, json_string_nocheck(path.text));
    } else if (collection->depth < SEARCH_DEPTH) {
        collection->depth++;
        folder_visit(path.text, entry_collect, collection, error);
        collection->depth--;
    }
    return ++collection->entries < SEARCH_ENTRIES;
}

void files_collect(const char *folder, const char *const *endings, json_t *paths)
{
    struct error unreadable; /* what was sought is then reported as missing */
    folder_visit(folder, entry_collect, &(struct collection){endings, paths, 0, 0}, &unreadable);
}

static void file_note_id(struct disk_folders *folders, const char *path)
{
    struct error no_disk;
    struct path real;
    if (!path_approve(folders, path, path, &real, &no_disk))
        return;
    struct disk_file file;
    if (disk_file_open(&file, real.text, NULL, &no_disk) && *file.description.id.text)
        json_object_set_new_nocheck(member_object(folders->scanned, file.description.id.text),
                                    real.text, json_true());
    disk_file_close(&file);
}

static void folders_scan(struct disk_folders *folders)
{
    const char *const *endings = ENDINGS(".vdi", ".vmdk", "vhd", "vhdx"); /* Hyper-V has .avhdx */
    json_t *paths = json_array();
    if (folders->own)
        files_collect(folders->own, endings, paths);
    if (folders->allowed)
        files_collect(folders->allowed, endings, paths);
    folders->scanned = json_object();
    for (size_t i = 0; i < json_array_size(paths); i++)
        file_note_id(folders, item_text(paths, i));
    json_decref(paths);
}

bool disk_folders_find_id(struct disk_folders *folders, const char *id, struct path *found,
                          struct error *error)
{
    *found = path_of(text_member(folders->known, id, ""));
    if (*found->text)
        return true;
    if (!folders->scanned)
        folders_scan(folders);
    json_t *paths = json_object_get(folders->scanned, id);
    void *first = json_object_iter(paths), *second = json_object_iter_next(paths, first);
    if (!first)
        return error_set(
            error, ERR_BACKING_NOT_ALLOWED, "the disk with the id %s is missing%s", id,
            folders->is_unpacked ? "" : "; give the folder that has it with --allow-backing");
    *found = path_of(json_object_iter_key(first));
    return !second || error_set(error, ERR_INVALID_FILE,
                                "%s and %s have the same id, so it is unclear which is meant; move "
                                "one away",
                                found->text, json_object_iter_key(second));
}

/* Nothing tells a qcow2's backing file from another of that name, so its path must be exact. */
bool disk_parent_find(struct disk_folders *folders, const char *child, enum block_format format,
                      const struct block_description *description, struct path *parent,
                      struct error *error)
{
    const char *name = description->backing_name;
    if (format == BLOCK_QCOW2)
        return path_approve(folders, child, path_beside(child, name).text, parent, error);
    if (!*description->parent_id.text)
        return disk_folders_find(folders, child, name, parent, error);
    const char *other_id = description->other_parent_id.text;
    struct error also;
    return disk_folders_find_id(folders, description->parent_id.text, parent, error) ||
           (*other_id && disk_folders_find_id(folders, other_id, parent, &also)) ||
           error_prefix(error, "%s is a differencing image", child);
}

bool disk_parent_check(const struct block_description *child, const char *path,
                       const struct block_description *parent, struct error *error)
{
    bool has_id = *child->parent_id.text;
    const char *wanted = has_id ? child->parent_id.text : child->parent_content_id.text;
    const char *found = has_id ? parent->id.text : parent->content_id.text;
    return !*wanted || !*found || !strcmp(wanted, found) ||
           !strcmp(child->other_parent_id.text, found) ||
           error_set(error, ERR_DAMAGED_IMAGE,
                     "%s is not the parent that its child was made on, or has changed since", path);
}

#include "daemon/store/chain.h"

#include <string.h>

#include "common/text.h"
#include "daemon/store/disk_file.h"
#include "daemon/store/identity.h"
#include "host/lock.h"

uv_file input_open(const char *path, int flags, uv_stat_t *status, struct error *error)
{
    if (!file_stat(path, status, error))
        return -1;
    if ((status->st_mode & S_IFMT) == S_IFREG || (status->st_mode & S_IFMT) == S_IFBLK)
        return file_open(path, flags, error);
    error_set(error, ERR_INVALID_FILE, "%s is not a file", path);
    return -1;
}

static bool layer_add(struct chain *chain, const struct chain_source *source,
                      struct block_description *description, struct error *error)
{
    if (chain->count == CHAIN_LIMIT)
        return error_set(error, ERR_UNSUPPORTED_IMAGE,
                         "%s: a disk may have at most %d layers, and no loop of backing files",
                         source->path, CHAIN_LIMIT);
    uv_stat_t status;
    struct block_layer *layer = &chain->layers[chain->count];
    int flags = source->writable ? UV_FS_O_RDWR : UV_FS_O_RDONLY;
    layer->file = input_open(source->path, flags, &status, error);
    if (layer->file < 0)
        return false;
    chain->is_own[chain->count++] = source->is_own;
    if (source->format && !block_format_parse(source->format, &layer->format))
        return error_set(error, ERR_UNSUPPORTED_IMAGE, "%s: unknown format \"%s\"", source->path,
                         source->format);
    if (!source->format && !block_name_check(source->path, error))
        return error_prefix(error, "%s", source->path);
    if ((!source->format && !block_format_detect(layer->file, &layer->format, error)) ||
        !(chain->is_in_use ? block_layer_glance : block_layer_describe)(*layer, description, error))
        return error_prefix(error, "%s", source->path);
    if (description->size == 0)
        return error_set(error, ERR_DAMAGED_IMAGE, "%s is empty", source->path);
    if (source->writable && (description->is_read_only || !block_format_is_writable(layer->format)))
        return error_set(
            error, ERR_UNSUPPORTED_IMAGE,
            "%s: Berth does not write to such %s images; give it as --image, or readonly",
            source->path, block_format_name(layer->format));
    if (chain->count == 1) {
        chain->size = description->size;
        chain->identities = json_array();
    }
    json_array_append_new(chain->identities,
                          identity_create(source->path, block_format_name(layer->format), &status));
    return true;
}

bool chain_open_alone(struct chain *chain, const struct chain_source *source, struct error *error)
{
    struct block_description description;
    return layer_add(chain, source, &description, error);
}

bool chain_open(struct chain *chain, const struct chain_source *source, struct error *error)
{
    struct disk_folders folders = {.allowed = source->allow_backing};
    struct block_description description = {0};
    bool ok = layer_add(chain, source, &description, error);
    while (ok && block_has_parent(&description)) {
        struct block_description child = description;
        struct path path;
        struct chain_source parent = {
            .path = path.text, .format = *child.backing_format ? child.backing_format : NULL};
        ok = disk_parent_find(&folders, chain_path(chain, chain->count - 1),
                              chain->layers[chain->count - 1].format, &child, &path, error);
        ok = ok && layer_add(chain, &parent, &description, error) &&
             disk_parent_check(&child, path.text, &description, error);
    }
    disk_folders_close(&folders);
    return ok;
}

bool chain_reopen(struct chain *chain, json_t *identities, const char *folder, bool writable,
                  struct error *error)
{
    for (size_t i = 0; i < json_array_size(identities); i++) {
        json_t *then = json_array_get(identities, i);
        const char *name = identity_file(then);
        struct path path = path_is_absolute(name) ? path_of(name) : path_join(folder, name);
        struct chain_source source = {.path = path.text,
                                      .format = text_member(then, "format", ""),
                                      .writable = writable && i == 0,
                                      .is_own = !path_is_absolute(name)};
        if (!source.is_own && !identity_check(then, error))
            return false;
        if (!chain_open_alone(chain, &source, error))
            return false;
    }
    return true;
}

const char *chain_path(const struct chain *chain, unsigned index)
{
    return identity_file(json_array_get(chain->identities, index));
}

bool input_lock(uv_file file, const char *path, bool is_written, struct error *error)
{
    return host_file_lock(file, is_written) ||
           error_set(error, ERR_FILE_IN_USE,
                     "%s is in use, and a file that is written cannot be shared; stop the other VM "
                     "or program, or give the file as --image or readonly in both",
                     path);
}

bool chain_lock_layer(const struct chain *chain, unsigned index, bool is_written,
                      struct error *error)
{
    return input_lock(chain->layers[index].file, chain_path(chain, index), is_written, error);
}

bool chain_lock(const struct chain *chain, bool writable, struct error *error)
{
    for (unsigned i = 0; i < chain->count; i++) {
        bool is_written = writable && i == 0;
        if ((is_written || !chain->is_own[i]) && !chain_lock_layer(chain, i, is_written, error))
            return false;
    }
    return true;
}

void chain_close(struct chain *chain)
{
    for (unsigned i = 0; i < chain->count; i++)
        file_close(chain->layers[i].file);
    json_decref(chain->identities);
    *chain = (struct chain){0};
}

#include "daemon/store/chain.h"

#include <string.h>

#include "common/text.h"
#include "daemon/store/identity.h"
#include "host/identity.h"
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
    if (source->writable && !block_format_is_writable(layer->format))
        return error_set(error, ERR_UNSUPPORTED_IMAGE,
                         "%s: Berth does not write to %s images; give it as --image, or readonly",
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

static bool backing_approve(const struct chain_source *source, const char *name,
                            struct path *backing, struct error *error)
{
    struct path named =
        path_is_absolute(name) ? path_of(name) : path_join(path_parent(source->path).text, name);
    if (source->allow_backing) {
        struct path allowed;
        if (!path_resolve(source->allow_backing, &allowed, error))
            return false;
        if (!path_resolve(named.text, backing, error))
            return error_prefix(error, "the backing file of %s", source->path);
        allowed = path_join(allowed.text, "");
        if (strncmp(backing->text, allowed.text, strlen(allowed.text)) == 0)
            return host_identity_check_path(backing->text, error);
        named = *backing;
    }
    return error_set(error, ERR_BACKING_NOT_ALLOWED,
                     "%s names the backing file %s; if you trust that, allow its folder with "
                     "--allow-backing",
                     source->path, named.text);
}

bool chain_open(struct chain *chain, const struct chain_source *source, struct error *error)
{
    struct chain_source next = *source;
    struct path path;
    char format[sizeof((struct block_description *)0)->backing_format];
    for (;;) {
        struct block_description description = {0};
        struct path backing;
        if (!layer_add(chain, &next, &description, error))
            return false;
        if (!*description.backing_name)
            return true;
        if (!backing_approve(&next, description.backing_name, &backing, error))
            return false;
        path = backing;
        memcpy(format, description.backing_format, sizeof format);
        next = (struct chain_source){path.text, *format ? format : NULL,
                                     .allow_backing = next.allow_backing};
    }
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

bool chain_lock_layer(const struct chain *chain, unsigned index, bool is_written,
                      struct error *error)
{
    return host_file_lock(chain->layers[index].file, is_written) ||
           error_set(error, ERR_FILE_IN_USE,
                     "%s is in use, and a file that is written cannot be shared; stop the other VM "
                     "or program, or give the file as --image or readonly in both",
                     chain_path(chain, index));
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

/* An image made from bytes that a client sends. */
#include "common/text.h"
#include "daemon/images/image.h"
#include "daemon/store/chain.h"
#include "devices/bytes.h"
#include "host/descriptor.h"
#include "host/disk.h"

static const char what[] = "the upload";

static int64_t chunk_fill(struct caller *caller, char *chunk, size_t size)
{
    size_t used = 0;
    for (int64_t count = 1; count && used < size; used += (size_t)count) {
        if ((count = caller->read(caller, chunk + used, size - used)) < 0)
            return count;
    }
    return (int64_t)used;
}

/* Zeros become holes, so that a mostly empty disk takes little room. */
static bool upload_store(struct image_draft *draft, uv_file file, struct error *error)
{
    char chunk[65536];
    int64_t size = 0, count;
    for (; (count = chunk_fill(draft->caller, chunk, sizeof chunk)) > 0; size += count) {
        if (!bytes_are_zero(chunk, (size_t)count) &&
            !descriptor_write(file, chunk, (size_t)count, size, what, error))
            return false;
    }
    if (count < 0)
        return error_set(error, ERR_TIMED_OUT, "the upload was cut off");
    if (!size)
        return error_set(error, ERR_MISSING_FIELD, "the body must be a disk file, and is empty");
    return file_check(host_disk_resize(file, (uint64_t)size), "write", what, error);
}

/* A raw upload becomes the image's disk as it is. Any other is copied, and may name no backing
 * file. */
static bool upload_use(struct image_draft *draft, const char *path, struct error *error)
{
    struct chain_source source = {path, .format = text_member(draft->request, "format", NULL)};
    image_unpacker *unpack = image_choose_unpacker(draft, path);
    if (unpack)
        return unpack(draft, path, error) ? file_remove(path, error)
                                          : error_prefix(error, "%s", what);
    struct chain chain = {0};
    bool ok = chain_open(&chain, &source, error);
    bool is_raw = ok && chain.layers[0].format == BLOCK_RAW;
    if (ok && !is_raw)
        ok = image_flatten(draft, &chain, error);
    chain_close(&chain);
    if (!ok)
        return image_error_rename(error, path, what);
    if (!is_raw)
        return file_remove(path, error);
    json_object_set_new(draft->record, "format", json_string(block_format_name(BLOCK_RAW)));
    return file_rename(path, path_join(draft->folder.text, IMAGE_DISK).text, error);
}

bool image_receive(struct image_draft *draft, struct error *error)
{
    struct path path = path_join(draft->folder.text, "upload");
    uv_file file = file_open(path.text, UV_FS_O_WRONLY | UV_FS_O_CREAT, error);
    if (file < 0)
        return false;
    bool ok = upload_store(draft, file, error);
    file_close(file);
    return ok && upload_use(draft, path.text, error);
}

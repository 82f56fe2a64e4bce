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

/* It is checked as an imported file is, and may name no backing file. */
bool image_receive(struct image_draft *draft, struct error *error)
{
    struct path path = path_join(draft->folder.text, "upload");
    uv_file file = file_open(path.text, UV_FS_O_WRONLY | UV_FS_O_CREAT, error);
    bool ok = file >= 0 && upload_store(draft, file, error);
    file_close(file);
    struct chain_source source = {path.text, .format = text_member(draft->request, "format", NULL)};
    struct chain chain = {0};
    ok = ok && chain_open(&chain, &source, error);
    bool is_raw = ok && chain.layers[0].format == BLOCK_RAW;
    ok = ok && (is_raw || image_flatten(draft, &chain, error));
    chain_close(&chain);
    if (!is_raw)
        return ok && file_remove(path.text, error);
    json_object_set_new(draft->record, "format", json_string(block_format_name(BLOCK_RAW)));
    return file_rename(path.text, path_join(draft->folder.text, IMAGE_DISK).text, error);
}

/* An image made from bytes that a client sends. */
#include "daemon/images/image.h"
#include "daemon/images/packed.h"

static int64_t body_read(void *context, void *data, size_t size, struct error *error)
{
    struct caller *caller = context;
    int64_t count = caller->read(caller, data, size);
    if (count < 0)
        error_set(error, ERR_TIMED_OUT, "the upload was cut off");
    return count;
}

bool image_receive(struct image_draft *draft, struct error *error)
{
    struct path path = path_join(draft->folder.text, "upload");
    uv_stat_t status;
    if (!sparse_store(path.text, body_read, draft->caller, error) ||
        !file_stat(path.text, &status, error))
        return false;
    if (!status.st_size)
        return error_set(error, ERR_MISSING_FIELD, "the body must be a disk file, and is empty");
    if (!image_take_file(draft, path.text, IMAGE_UPLOAD, error))
        return image_error_rename(error, path.text, "the upload");
    return file_remove(path.text, error);
}

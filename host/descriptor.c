#include "host/descriptor.h"

enum { MAX_TRANSFER = 1 << 30 };

static bool failed(int result, const char *verb, const char *what, struct error *error)
{
    return error_set(error, result == UV_ENOSPC || result == UV_EFBIG ? ERR_NO_SPACE : ERR_IO_ERROR,
                     "cannot %s %s: %s", verb, what, uv_strerror(result));
}

bool descriptor_size(uv_file file, uint64_t *size, const char *what, struct error *error)
{
    uv_fs_t request;
    int result = uv_fs_fstat(NULL, &request, file, NULL);
    *size = result == 0 ? request.statbuf.st_size : 0;
    uv_fs_req_cleanup(&request);
    return result == 0 || failed(result, "examine", what, error);
}

static int transfer(__typeof__(uv_fs_read) *call, uv_file file, char *data, size_t size,
                    uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        uv_fs_t request;
        size_t rest = size - done;
        uv_buf_t buffer = uv_buf_init(data + done, rest < MAX_TRANSFER ? rest : MAX_TRANSFER);
        int64_t position = offset == DESCRIPTOR_POSITION ? -1 : (int64_t)(offset + done);
        int result = call(NULL, &request, file, &buffer, 1, position, NULL);
        uv_fs_req_cleanup(&request);
        if (result <= 0)
            return result == 0 ? UV_EOF : result;
        done += result;
    }
    return 0;
}

bool descriptor_read(uv_file file, void *data, size_t size, uint64_t offset, const char *what,
                     struct error *error)
{
    int result = transfer(uv_fs_read, file, data, size, offset);
    return result == 0 || failed(result, "read", what, error);
}

bool descriptor_write(uv_file file, const void *data, size_t size, uint64_t offset,
                      const char *what, struct error *error)
{
    int result = transfer(uv_fs_write, file, (char *)data, size, offset);
    return result == 0 || failed(result, "write", what, error);
}

bool descriptor_sync(uv_file file, const char *what, struct error *error)
{
    uv_fs_t request;
    int result = uv_fs_fdatasync(NULL, &request, file, NULL);
    uv_fs_req_cleanup(&request);
    return result == 0 || failed(result, "sync", what, error);
}

void descriptor_close(uv_file file)
{
    if (file < 0)
        return;
    uv_fs_t request;
    uv_fs_close(NULL, &request, file, NULL);
    uv_fs_req_cleanup(&request);
}

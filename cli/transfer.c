#include "cli/transfer.h"

#include <string.h>

#include "cli/output.h"
#include "host/descriptor.h"

enum { PROGRESS_STEP = 16 << 20 };

static void progress_add(struct transfer *transfer, int64_t size)
{
    transfer->done += size;
    if (transfer->done - transfer->shown < PROGRESS_STEP || uv_guess_handle(2) != UV_TTY)
        return;
    transfer->shown = transfer->done;
    fprintf(stderr, "\r\033[K%s %s", transfer->verb, size_text(transfer->done).text);
}

void transfer_end(const struct transfer *transfer)
{
    fputs(transfer->shown ? "\r\033[K" : "", stderr);
}

bool transfer_write(void *context, const char *data, size_t size, struct error *error)
{
    struct transfer *transfer = context;
    uint64_t offset = (uint64_t)transfer->done;
    progress_add(transfer, (int64_t)size);
    if (!transfer->has_holes)
        return file_check(file_write(transfer->file, data, size), "write to", transfer->name,
                          error);
    bool is_zero = !size || (!*data && memcmp(data, data + 1, size - 1) == 0);
    return is_zero || descriptor_write(transfer->file, data, size, offset, transfer->name, error);
}

int64_t transfer_read(void *context, char *data, size_t size, struct error *error)
{
    struct transfer *transfer = context;
    int64_t count = file_read(transfer->file, data, size, -1);
    if (!file_check(count, "read", transfer->name, error))
        return -1;
    progress_add(transfer, count);
    return count;
}

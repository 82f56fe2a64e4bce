#include "devices/block/data.h"

#include "devices/bytes.h"

struct block_data block_data_take(struct block_data *data, uint64_t size)
{
    struct block_data front = {data->buffers, data->skip, size};
    data->size -= size;
    data->skip += size;
    while (data->size && data->skip >= data->buffers->len)
        data->skip -= data->buffers++->len;
    return front;
}

static uv_buf_t take_buffer(struct block_data *data)
{
    uv_buf_t buffer = {.base = data->buffers->base + data->skip,
                       .len = min_u64(data->buffers->len - data->skip, data->size)};
    block_data_take(data, buffer.len);
    return buffer;
}

uint64_t block_data_list(struct block_data data, uv_buf_t *buffers, unsigned *count)
{
    uint64_t size = data.size;
    unsigned listed = 0;
    while (data.size && listed < *count)
        buffers[listed++] = take_buffer(&data);
    *count = listed;
    return size - data.size;
}

void block_data_gather(struct block_data data, void *bytes)
{
    for (uint64_t done = 0; data.size;) {
        uv_buf_t buffer = take_buffer(&data);
        memcpy((char *)bytes + done, buffer.base, buffer.len);
        done += buffer.len;
    }
}

void block_data_scatter(struct block_data data, const void *bytes)
{
    for (uint64_t done = 0; data.size;) {
        uv_buf_t buffer = take_buffer(&data);
        if (bytes)
            memcpy(buffer.base, (const char *)bytes + done, buffer.len);
        else
            memset(buffer.base, 0, buffer.len);
        done += buffer.len;
    }
}

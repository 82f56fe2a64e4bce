/* A bounded queue of bytes from one thread to another, which either may close. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

enum { BYTE_PIPE_SIZE = 256 << 10, BYTE_PIPE_END = 0, BYTE_PIPE_TIMEOUT = -1 };

struct byte_pipe {
    uv_mutex_t lock;
    uv_cond_t changed;
    bool is_closed;
    size_t start, used;
    char bytes[BYTE_PIPE_SIZE];
};

struct byte_pipe *byte_pipe_create(void);
void byte_pipe_destroy(struct byte_pipe *queue);

/* Blocks while it is full. False once it is closed. */
bool byte_pipe_write(struct byte_pipe *queue, const void *data, size_t size);

/* False if a write of that size would still block after the timeout. */
bool byte_pipe_await_room(struct byte_pipe *queue, size_t size, unsigned timeout_ms);

/* A count, or one of the two codes. What was written before closing can still be read. */
int64_t byte_pipe_read(struct byte_pipe *queue, void *data, size_t size, unsigned timeout_ms);

void byte_pipe_close(struct byte_pipe *queue);
bool byte_pipe_is_closed(struct byte_pipe *queue);

#include "guest/agent/agent.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static bool read_all(int stream, uint8_t *bytes, size_t size)
{
    while (size) {
        ssize_t got = read(stream, bytes, size);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return false;
        bytes += got;
        size -= (size_t)got;
    }
    return true;
}

bool frame_read(int stream, struct frame *frame)
{
    uint8_t header[AGENT_HEADER_SIZE];
    if (!read_all(stream, header, sizeof header))
        return false;
    frame->type = header[0];
    frame->size = agent_header_size(header);
    if (frame->size > AGENT_PAYLOAD_MAX)
        return false;
    frame->payload[frame->size] = 0;
    return read_all(stream, frame->payload, frame->size);
}

/* A blocking send is whole or failed, as the agent handles no signals. */
static bool write_parts(int stream, enum agent_frame_type type, const void *first,
                        size_t first_size, const void *second, size_t second_size)
{
    uint8_t header[AGENT_HEADER_SIZE];
    agent_header_store(header, type, (uint32_t)(first_size + second_size));
    struct iovec parts[] = {
        {header, sizeof header}, {(void *)first, first_size}, {(void *)second, second_size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 3};
    return sendmsg(stream, &message, MSG_NOSIGNAL) ==
           (ssize_t)(sizeof header + first_size + second_size);
}

bool frame_write(int stream, enum agent_frame_type type, const void *payload, size_t size)
{
    return write_parts(stream, type, payload, size, NULL, 0);
}

bool frame_write_text(int stream, enum agent_frame_type type, uint32_t number, const char *text)
{
    uint8_t first[4];
    agent_number_store(first, number);
    return write_parts(stream, type, first, sizeof first, text, strlen(text));
}

uint32_t frame_number(const struct frame *frame, unsigned index)
{
    size_t offset = (size_t)index * 4;
    return offset + 4 <= frame->size ? agent_number_load(frame->payload + offset) : 0;
}

uint64_t frame_wide_number(const struct frame *frame, unsigned index)
{
    return (uint64_t)frame_number(frame, index) << 32 | frame_number(frame, index + 1);
}

const char *frame_text(const struct frame *frame, unsigned count)
{
    size_t offset = (size_t)count * 4;
    return offset <= frame->size ? (const char *)frame->payload + offset : "";
}

struct winsize frame_window(const struct frame *frame)
{
    return (struct winsize){.ws_row = (uint16_t)frame_number(frame, 0),
                            .ws_col = (uint16_t)frame_number(frame, 1)};
}

void stream_finish(int stream)
{
    char unread[4096];
    shutdown(stream, SHUT_WR);
    while (read(stream, unread, sizeof unread) > 0)
        continue;
}

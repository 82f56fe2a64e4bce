/* The connection between a worker and a file proxy: a packet socket. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/folder_call.h"

/* Polling must outlast the few requests that a guest makes between two that need the proxy. */
enum { POLL_NS = 250000, BACKOFF_STEPS = 8 };

union right {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

bool folder_is_proxy(uv_file folder)
{
    struct stat status;
    return fstat(folder, &status) == 0 && S_ISSOCK(status.st_mode);
}

bool folder_message_send(uv_file connection, const uv_buf_t *parts, unsigned count, uv_file file)
{
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = count};
    union right right = {.space = {0}};
    if (file >= 0) {
        right.header.cmsg_len = CMSG_LEN(sizeof file);
        right.header.cmsg_level = SOL_SOCKET;
        right.header.cmsg_type = SCM_RIGHTS;
        memcpy(right.space + CMSG_LEN(0), &file, sizeof file);
        message.msg_control = &right;
        message.msg_controllen = sizeof right;
    }
    return TEMP_FAILURE_RETRY(sendmsg(connection, &message, MSG_NOSIGNAL)) >= 0;
}

/* Waking an idle core costs more than most calls do, so both sides poll for a moment first. That
 * only wastes time if they share a core or calls are rare, so each failure doubles the pause.
 * Yielding would be slower, as Linux then leaves both on one core. */
static ssize_t message_await(uv_file connection, struct msghdr *message)
{
    static _Thread_local unsigned failures, pause;
    if (pause) {
        pause--;
    } else {
        for (uint64_t end = uv_hrtime() + POLL_NS; uv_hrtime() < end;) {
            ssize_t size = recvmsg(connection, message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
            if (size >= 0 || errno != EAGAIN) {
                failures = 0;
                return size;
            }
        }
        pause = (1U << failures) - 1;
        failures += failures < BACKOFF_STEPS;
    }
    return TEMP_FAILURE_RETRY(recvmsg(connection, message, MSG_CMSG_CLOEXEC));
}

int folder_message_receive(uv_file connection, const uv_buf_t *parts, unsigned count, uv_file *file)
{
    union right right;
    struct msghdr message = {.msg_iov = (struct iovec *)parts,
                             .msg_iovlen = count,
                             .msg_control = &right,
                             .msg_controllen = CMSG_LEN(sizeof *file)};
    ssize_t size = message_await(connection, &message);
    *file = -1;
    if (size > 0 && message.msg_controllen >= CMSG_LEN(sizeof *file))
        memcpy(file, right.space + CMSG_LEN(0), sizeof *file);
    return size > 0 ? (int)size : -1;
}

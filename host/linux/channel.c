#include "host/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "host/descriptor.h"

struct host_listener {
    int socket;
};

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(HOST_MAX_FILES * sizeof(int))];
};

/* A socket's address holds about 100 bytes, so it names the folder by a descriptor. Returns that
 * descriptor, or -1. */
static int address_make(const char *path, struct sockaddr_un *address)
{
    const char *slash = strrchr(path, '/');
    char *name = slash ? strndup(path, slash - path + 1) : strdup(".");
    int folder = name ? open(name, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    free(name);
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (folder >= 0 &&
        snprintf(address->sun_path, sizeof address->sun_path, "/proc/self/fd/%d/%s", folder,
                 slash ? slash + 1 : path) >= (int)sizeof address->sun_path) {
        close(folder);
        errno = ENAMETOOLONG;
        return -1;
    }
    return folder;
}

/* A listener that has stopped accepting fills its backlog, and connect() would then never return.
 * The timeout for sending also limits connect(), and is lifted again for the connection's life. */
static bool socket_connect(int socket, const struct sockaddr_un *address)
{
    const struct timeval limit = {.tv_sec = 20}, none = {0};
    if (setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) != 0)
        return false;
    if (TEMP_FAILURE_RETRY(connect(socket, (const struct sockaddr *)address, sizeof *address)) != 0)
        return false;
    return setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &none, sizeof none) == 0;
}

static int socket_open(const char *path, bool listening, struct error *error)
{
    struct sockaddr_un address;
    int folder = address_make(path, &address);
    int opened = folder < 0 ? -1 : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool ready = opened >= 0;
    if (ready && listening) {
        unlink(address.sun_path);
        ready = bind(opened, (struct sockaddr *)&address, sizeof address) == 0 &&
                listen(opened, SOMAXCONN) == 0;
    } else if (ready) {
        ready = socket_connect(opened, &address);
    }
    if (!ready) {
        bool is_absent = !listening && (errno == ENOENT || errno == ECONNREFUSED);
        error_set(error, is_absent ? ERR_NO_LISTENER : ERR_CHANNEL_FAILED, "cannot %s %s: %s",
                  listening ? "listen at" : "connect to", path, strerror(errno));
        descriptor_close(opened);
    }
    descriptor_close(folder);
    return ready ? opened : -1;
}

struct host_listener *host_channel_listen(const char *path, struct error *error)
{
    struct host_listener *listener = malloc(sizeof *listener);
    if (!listener) {
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
        return NULL;
    }
    listener->socket = socket_open(path, true, error);
    if (listener->socket >= 0)
        return listener;
    free(listener);
    return NULL;
}

void host_channel_unlisten(struct host_listener *listener)
{
    close(listener->socket);
    free(listener);
}

uv_file host_channel_accept(struct host_listener *listener)
{
    for (;;) {
        int connection = accept4(listener->socket, NULL, NULL, SOCK_CLOEXEC);
        if (connection >= 0 || errno == EINVAL)
            return connection;
        uv_sleep(10); /* out of descriptors, for now */
    }
}

void host_channel_interrupt(struct host_listener *listener)
{
    shutdown(listener->socket, SHUT_RDWR);
}

uv_file host_channel_connect(const char *path, struct error *error)
{
    return socket_open(path, false, error);
}

int host_channel_peer(uv_file connection)
{
    struct ucred peer = {0};
    getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer.pid;
}

static bool process_is_stopped(int pid)
{
    char path[32], line[128] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    ssize_t size = read(file, line, sizeof line - 1);
    close(file);
    /* The line begins "PID (NAME) STATE", and the name may hold brackets itself. */
    const char *end = size > 0 ? strrchr(line, ')') : NULL;
    return end && (strncmp(end, ") T", 3) == 0 || strncmp(end, ") t", 3) == 0);
}

bool host_process_activity(int pid, struct host_activity *activity)
{
    clockid_t clock;
    struct timespec used;
    if (pid <= 0 || clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
        return false;
    activity->cpu_ns = (uint64_t)used.tv_sec * 1000000000 + (uint64_t)used.tv_nsec;
    activity->is_stopped = process_is_stopped(pid);
    return true;
}

bool host_channel_send(uv_file connection, const void *data, size_t size,
                       const struct host_files *files, struct error *error)
{
    for (size_t done = 0; done < size;) {
        struct iovec rest = {(char *)data + done, size - done};
        struct msghdr message = {.msg_iov = &rest, .msg_iovlen = 1};
        union rights rights = {.space = {0}};
        if (done == 0 && files && files->count > 0) {
            size_t bytes = files->count * sizeof(int);
            rights.header.cmsg_len = CMSG_LEN(bytes);
            rights.header.cmsg_level = SOL_SOCKET;
            rights.header.cmsg_type = SCM_RIGHTS;
            memcpy(rights.space + CMSG_LEN(0), files->files, bytes);
            message.msg_control = &rights;
            message.msg_controllen = CMSG_SPACE(bytes);
        }
        ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(connection, &message, MSG_NOSIGNAL));
        if (sent < 0)
            return error_set(error, ERR_CHANNEL_FAILED, "cannot send: %s", strerror(errno));
        done += sent;
    }
    return true;
}

static bool rights_take(struct msghdr *message, struct host_files *files)
{
    bool complete = !(message->msg_flags & MSG_CTRUNC);
    const struct cmsghdr *header = CMSG_FIRSTHDR(message);
    if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
        return complete;
    for (size_t at = CMSG_LEN(0); at < header->cmsg_len; at += sizeof(int)) {
        int file;
        memcpy(&file, (const char *)header + at, sizeof file);
        if (files && files->count < HOST_MAX_FILES) {
            files->files[files->count++] = file;
        } else {
            close(file);
            complete = false;
        }
    }
    return complete;
}

bool host_channel_receive(uv_file connection, void *data, size_t size, struct host_files *files,
                          unsigned timeout_ms, struct error *error)
{
    for (size_t done = 0; done < size;) {
        struct pollfd readable = {.fd = connection, .events = POLLIN};
        if (timeout_ms && TEMP_FAILURE_RETRY(poll(&readable, 1, (int)timeout_ms)) == 0)
            return error_set(error, ERR_CHANNEL_SILENT, "no answer within %u ms", timeout_ms);
        struct iovec rest = {(char *)data + done, size - done};
        union rights rights;
        struct msghdr message = {.msg_iov = &rest,
                                 .msg_iovlen = 1,
                                 .msg_control = &rights,
                                 .msg_controllen = sizeof rights};
        ssize_t received = TEMP_FAILURE_RETRY(recvmsg(connection, &message, MSG_CMSG_CLOEXEC));
        if (received <= 0)
            return error_set(error, ERR_CHANNEL_FAILED, "%s",
                             received == 0 ? "the other end hung up" : strerror(errno));
        if (!rights_take(&message, files))
            return error_set(error, ERR_CHANNEL_FAILED, "too many files came with a message");
        done += received;
    }
    return true;
}

int64_t host_channel_read(uv_file connection, void *data, size_t size)
{
    return TEMP_FAILURE_RETRY(read(connection, data, size));
}

void host_channel_finish_sending(uv_file connection)
{
    shutdown(connection, SHUT_WR);
}

uv_file host_channel_from_socket(uv_os_sock_t socket)
{
    return socket;
}

void host_channel_ignore_hang_ups(void)
{
    signal(SIGPIPE, SIG_IGN);
}

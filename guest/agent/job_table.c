#include "guest/agent/job.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define JOBS_PARENT "/run/berth"
#define JOBS_FOLDER JOBS_PARENT "/jobs"
#define CALL_TIMEOUT_S 10

/* What is kept of jobs that have ended. */
#define ENDED_JOBS_MAX 64
#define ENDED_OUTPUT_MAX (UINT64_C(64) << 20)

union descriptor_message {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
};

static struct sockaddr_un address_of(const char *id)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path, sizeof address.sun_path, JOBS_FOLDER "/%.*s",
                   AGENT_JOB_ID_LENGTH, id);
    return address;
}

static int socket_open(void)
{
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
}

static int socket_fail(int descriptor)
{
    int cause = errno;
    close(descriptor);
    errno = cause;
    return -1;
}

int job_table_add(const char *id)
{
    struct sockaddr_un address = address_of(id);
    folders_make(JOBS_PARENT);
    mkdir(JOBS_FOLDER, 0700);
    int listener = socket_open();
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, SOMAXCONN))
        return socket_fail(listener);
    return listener;
}

void job_table_remove(const char *id)
{
    unlink(address_of(id).sun_path);
}

int job_table_accept(int listener, struct join *join, int *stream)
{
    union descriptor_message control;
    struct iovec part = {join, sizeof *join};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    int call = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (recvmsg(call, &message, MSG_CMSG_CLOEXEC) != sizeof *join)
        return socket_fail(call);
    *stream = -1;
    if (message.msg_controllen)
        memcpy(stream, CMSG_DATA(&control.header), sizeof *stream);
    return call;
}

/* Leaves the job's status in `status` and its process in `job`, and returns the size, or -1. */
static ssize_t job_call(const char *id, const struct join *join, int stream, uint8_t *status,
                        struct ucred *job)
{
    struct sockaddr_un address = address_of(id);
    union descriptor_message control = {
        .header = {CMSG_LEN(sizeof stream), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &stream, sizeof stream);
    struct iovec part = {(void *)join, sizeof *join};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = stream < 0 ? 0 : sizeof control};
    struct timeval timeout = {.tv_sec = CALL_TIMEOUT_S};
    int call = socket_open();
    setsockopt(call, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    if (connect(call, (struct sockaddr *)&address, sizeof address) != 0) {
        errno = ENOENT; /* a socket may also be left from a process that was killed */
        return socket_fail(call);
    }
    getsockopt(call, SOL_SOCKET, SO_PEERCRED, job, &(socklen_t){sizeof *job});
    errno = EBUSY;
    ssize_t size = sendmsg(call, &message, MSG_NOSIGNAL);
    if (size > 0)
        size = recv(call, status, AGENT_STATUS_MAX, 0);
    if (size <= 0)
        return socket_fail(call);
    close(call);
    return size;
}

bool job_table_join(const char *id, const struct join *join, int stream)
{
    uint8_t status[AGENT_STATUS_MAX];
    return job_call(id, join, stream, status, &(struct ucred){0}) > 0;
}

/* Reads on to the next job that answers, and puts its status into the frame. */
static bool status_next(DIR *folder, struct frame *frame, struct ucred *job)
{
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        ssize_t size = agent_job_id_is_valid(entry->d_name)
                           ? job_call(entry->d_name, &(struct join){0}, -1, frame->payload, job)
                           : -1;
        if (size > 0) {
            frame->size = (uint32_t)size;
            return true;
        }
    }
    if (folder)
        closedir(folder);
    return false;
}

void job_table_list(int stream, const struct port_set *served, struct frame *frame)
{
    struct ucred job = {0};
    for (DIR *folder = opendir(JOBS_FOLDER); status_next(folder, frame, &job);)
        if (!served->is_used || frame_number(frame, AGENT_STATUS_ENDED) ||
            !process_serves(job.pid, served))
            frame_write(stream, AGENT_STATUS, frame->payload, frame->size);
}

void job_table_disown(void)
{
    DIR *folder = opendir(JOBS_FOLDER);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (agent_job_id_is_valid(entry->d_name))
            job_table_join(entry->d_name, &(struct join){.flags = AGENT_JOIN_DISOWN}, -1);
    closedir(folder);
}

struct ended_job {
    char id[AGENT_JOB_ID_LENGTH + 1];
    uint64_t started_ns, output_size;
};

static int newest_first(const void *one, const void *other)
{
    uint64_t a = ((const struct ended_job *)one)->started_ns;
    uint64_t b = ((const struct ended_job *)other)->started_ns;
    return (a < b) - (a > b);
}

void job_table_prune(struct frame *frame)
{
    static struct ended_job ended[16 * ENDED_JOBS_MAX];
    size_t count = 0;
    for (DIR *folder = opendir(JOBS_FOLDER); status_next(folder, frame, &(struct ucred){0});) {
        if (!frame_number(frame, AGENT_STATUS_ENDED) ||
            !frame_number(frame, AGENT_STATUS_DETACHED) || count == sizeof ended / sizeof *ended)
            continue;
        struct ended_job *job = &ended[count++];
        uint64_t size = frame_wide_number(frame, AGENT_STATUS_LOG_SIZE);
        memcpy(job->id, frame_text(frame, AGENT_STATUS_FIELD_COUNT), sizeof job->id);
        job->started_ns = frame_wide_number(frame, AGENT_STATUS_STARTED);
        job->output_size = size < AGENT_LOG_SIZE ? size : AGENT_LOG_SIZE;
    }
    qsort(ended, count, sizeof *ended, newest_first);
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += ended[i].output_size;
        if (i >= ENDED_JOBS_MAX || total > ENDED_OUTPUT_MAX)
            job_table_join(ended[i].id, &(struct join){.flags = AGENT_JOIN_RELEASE}, -1);
    }
}

/* The process that works in a shared folder for a confined worker. Landlock's rules cannot grow
 * once a worker runs, and do not cover modes and times, so a worker has no share of its own.
 *
 * A request is one packet: the fixed part, then two strings. A reply is the result, then the
 * answer, and perhaps an open file. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/confine.h"
#include "host/linux/folder_call.h"
#include "host/linux/landlock.h"

enum { CONNECTION = STDIN_FILENO, FOLDER = STDOUT_FILENO };

#define READ_ONLY_VARIABLE "BERTH_READ_ONLY"

union right {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

static bool opens(uint32_t verb)
{
    return verb == FOLDER_OPEN || verb == FOLDER_OPEN_FOLDER;
}

int folder_call_proxy(int proxy, const struct folder_call *call)
{
    const char *other = call->other ? call->other : "";
    struct iovec parts[] = {{(void *)&call->request, sizeof call->request},
                            {(void *)call->path, strlen(call->path) + 1},
                            {(void *)other, strlen(other) + 1}};
    if (parts[1].iov_len > PATH_MAX || parts[2].iov_len > PATH_MAX)
        return UV_ENAMETOOLONG;
    if ((call->request.verb == FOLDER_RENAME || call->request.verb == FOLDER_LINK) &&
        call->other_folder != proxy)
        return UV_EXDEV;
    int result, file = UV_EMFILE;
    union right right;
    struct msghdr request = {.msg_iov = parts, .msg_iovlen = 3};
    struct msghdr reply = {
        .msg_iov = (struct iovec[]){{&result, sizeof result}, {call->answer, call->answer_size}},
        .msg_iovlen = 2,
        .msg_control = &right,
        .msg_controllen = sizeof right};
    if (TEMP_FAILURE_RETRY(sendmsg(proxy, &request, MSG_NOSIGNAL)) < 0 ||
        TEMP_FAILURE_RETRY(recvmsg(proxy, &reply, MSG_CMSG_CLOEXEC)) < (ssize_t)sizeof result)
        return UV_EIO;
    if (CMSG_FIRSTHDR(&reply))
        memcpy(&file, right.space + CMSG_LEN(0), sizeof file);
    if (result > 0 && call->request.verb == FOLDER_READ_SYMLINK &&
        (size_t)result > call->answer_size)
        return (int)call->answer_size;
    return result >= 0 && opens(call->request.verb) ? file : result;
}

/* The worker is not trusted to have checked anything. */
static int request_check(struct folder_request *request, bool read_only)
{
    if (request->verb == FOLDER_OPEN)
        request->flags &= O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC;
    request->mode &= S_IFMT | ACCESSPERMS | S_ISVTX;
    if (S_ISCHR(request->mode) || S_ISBLK(request->mode))
        return UV_EPERM;
    bool changes = request->verb >= FOLDER_MAKE || (request->verb == FOLDER_OPEN && request->flags);
    return read_only && changes ? UV_EROFS : 0;
}

static bool reply_send(uint32_t verb, int result, const void *answer)
{
    size_t size = result < 0                    ? 0
                  : verb == FOLDER_STAT         ? sizeof(uv_stat_t)
                  : verb == FOLDER_SPACE        ? sizeof(uv_statfs_t)
                  : verb == FOLDER_READ_SYMLINK ? (size_t)result
                                                : 0;
    struct msghdr reply = {.msg_iov =
                               (struct iovec[]){{&result, sizeof result}, {(void *)answer, size}},
                           .msg_iovlen = 2};
    union right right = {.space = {0}};
    if (result >= 0 && opens(verb)) {
        right.header.cmsg_len = CMSG_LEN(sizeof result);
        right.header.cmsg_level = SOL_SOCKET;
        right.header.cmsg_type = SCM_RIGHTS;
        memcpy(right.space + CMSG_LEN(0), &result, sizeof result);
        reply.msg_control = &right;
        reply.msg_controllen = sizeof right;
    }
    bool is_sent = sendmsg(CONNECTION, &reply, MSG_NOSIGNAL) >= 0;
    if (reply.msg_control)
        close(result);
    return is_sent;
}

static bool request_serve(bool read_only)
{
    struct folder_call call = {.other_folder = FOLDER};
    char texts[2 * PATH_MAX + 2];
    union {
        uv_stat_t status;
        uv_statfs_t space;
        char target[PATH_MAX];
    } answer;
    struct iovec parts[] = {{&call.request, sizeof call.request}, {texts, sizeof texts - 2}};
    ssize_t size = readv(CONNECTION, parts, 2) - (ssize_t)sizeof call.request;
    if (size < 0)
        return false;
    texts[size] = texts[size + 1] = '\0';
    call.path = texts;
    call.other = texts + strlen(texts) + 1;
    call.answer = &answer;
    call.answer_size = sizeof answer;
    int result = request_check(&call.request, read_only) ?: folder_perform(FOLDER, &call);
    return reply_send(call.request.verb, result, &answer);
}

int host_file_proxy_main(void)
{
    bool read_only = getenv(READ_ONLY_VARIABLE);
    struct landlock landlock;
    if (landlock_begin(&landlock)) {
        landlock_allow(&landlock, FOLDER, read_only ? USE_READ : USE_FULLY);
        if (!landlock_enforce(&landlock))
            return 1;
    }
    while (request_serve(read_only))
        continue;
    return 0;
}

/* By way of a child that ends at once, since the proxy outlives the daemon. */
static bool proxy_start(int connection, int folder, bool read_only)
{
    char *const arguments[] = {"berthd", HOST_FILE_PROXY_ROLE, NULL};
    char *const environment[] = {read_only ? READ_ONLY_VARIABLE "=1" : NULL, NULL};
    pid_t child = _Fork();
    if (child == 0) {
        pid_t proxy = _Fork();
        if (proxy == 0 && setsid() >= 0 && dup2(connection, CONNECTION) >= 0 &&
            dup2(folder, FOLDER) >= 0)
            execve("/proc/self/exe", arguments, environment);
        _exit(proxy <= 0);
    }
    int status = 1;
    return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

bool host_folder_proxy(uv_file folder, bool read_only, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return error_set(error, ERR_OUT_OF_RESOURCES, "cannot share a folder: %s", strerror(errno));
    bool ok = proxy_start(ends[1], folder, read_only) && dup3(ends[0], folder, O_CLOEXEC) >= 0;
    close(ends[0]);
    close(ends[1]);
    return ok ||
           error_set(error, ERR_OUT_OF_RESOURCES, "cannot start a process for a shared folder");
}

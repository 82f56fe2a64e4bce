/* The guest's side of `berth cp` and of the API's files. */
#include "guest/agent/copy.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/streams/copy_path.h"
#include "common/streams/copy_receive.h"
#include "common/streams/copy_send.h"

enum { LINKS_MAX = 40 };

static bool input_read(void *context, void *data, size_t room, size_t *count, struct error *error)
{
    ssize_t got = read(*(int *)context, data, room);
    *count = (size_t)got;
    return got > 0 || error_set(error, ERR_COPY_FAILED, "the copy was cut off");
}

/* A blocking write to a pipe is whole or failed, as no signal handler returns. */
static bool output_write(void *context, const void *data, size_t size, struct error *error)
{
    return write(*(int *)context, data, size) == (ssize_t)size ||
           error_set(error, ERR_COPY_FAILED, "the copy was cut off");
}

/* Root's home is the working folder, even in a guest that lists no users. */
static const char *home_find(const char *user, size_t length)
{
    if (!length || (length == strlen("root") && !strncmp(user, "root", length)))
        return ".";
    FILE *file = fopen("/etc/passwd", "re");
    const struct passwd *account = NULL;
    while (file && (account = fgetpwent(file)))
        if (!strncmp(account->pw_name, user, length) && !account->pw_name[length])
            break;
    if (file)
        (void)fclose(file);
    return account ? account->pw_dir : NULL;
}

/* Takes the request's path, and expands ~ and ~USER as a shell would. */
static bool path_take(const struct copy_reader *reader, char path[PATH_MAX], struct error *error)
{
    char given[PATH_MAX];
    if (!reader->size || reader->size >= PATH_MAX || memchr(reader->payload, 0, reader->size))
        return error_set(error, ERR_COPY_FAILED, "the path is empty, too long or holds a NUL");
    memcpy(given, reader->payload, reader->size);
    given[reader->size] = '\0';
    size_t length = given[0] == '~' ? strcspn(given, "/") : 0;
    const char *home = length ? home_find(given + 1, length - 1) : "";
    if (!home)
        return copy_fail(given, "no such user; write ./~NAME for a file of that name", error);
    int size = snprintf(path, PATH_MAX, "%s%s", home, given + length);
    return copy_check(size < PATH_MAX ? 0 : -ENAMETOOLONG, given, error);
}

/* Follows symbolic links to the name that opening `path` would write to or create. */
static bool links_follow(char path[PATH_MAX], struct error *error)
{
    for (int i = 0; i < LINKS_MAX; i++) {
        char target[PATH_MAX];
        ssize_t size = readlink(path, target, sizeof target);
        if (size <= 0)
            return true;
        const char *slash = strrchr(path, '/');
        size_t kept = slash && target[0] != '/' ? (size_t)(slash + 1 - path) : 0;
        if (kept + (size_t)size >= PATH_MAX)
            return copy_check(-ENAMETOOLONG, path, error);
        memcpy(path + kept, target, (size_t)size);
        path[kept + (size_t)size] = '\0';
    }
    return copy_check(-ELOOP, path, error);
}

static bool request_serve(int input, int output, struct error *error)
{
    static struct copy_reader reader;
    static struct copy_writer writer;
    static int streams[2];
    streams[0] = input;
    streams[1] = output;
    reader.read = input_read;
    reader.context = &streams[0];
    writer.write = output_write;
    writer.context = &streams[1];
    char path[PATH_MAX];
    if (!output_write(&output, COPY_GREETING, strlen(COPY_GREETING), error))
        return false;
    if (!copy_read(&reader, error))
        return false;
    if (!path_take(&reader, path, error))
        return false;
    switch (reader.type) {
    case COPY_GET: return copy_send(&writer, path, false, error);
    case COPY_READ: return copy_send_contents(&writer, path, error);
    case COPY_PUT:
        return copy_receive(&reader, &(struct copy_destination){path, NULL, true}, error);
    case COPY_WRITE:
        return links_follow(path, error) && copy_receive_contents(&reader, path, error);
    default: return copy_malformed("the request is unknown", error);
    }
}

/* Moves a standard stream out of reach of paths such as /dev/stdout, and leaves in its place
 * something that cannot be opened. */
static int stream_hide(int stream, int placeholder)
{
    int moved = dup(stream);
    dup2(placeholder, stream);
    return moved;
}

static int copy_run(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) { /* each level of a tree takes a descriptor */
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    int placeholder = eventfd(0, 0);
    int input = stream_hide(STDIN_FILENO, placeholder);
    int output = stream_hide(STDOUT_FILENO, placeholder);
    int errors = stream_hide(STDERR_FILENO, placeholder);
    struct error error;
    if (request_serve(input, output, &error))
        return 0;
    (void)!write(errors, error.message, strlen(error.message));
    return error.code == ERR_FILE_NOT_FOUND ? COPY_EXIT_NOT_FOUND : 1;
}

/* When its client goes, a command's process group gets SIGKILL. The copy runs outside that group
 * and gets SIGTERM instead, so that it can remove its temporary file. */
int copy_serve(void)
{
    pid_t parent = getpid(), child = fork();
    if (child == 0) {
        setsid();
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        _exit(getppid() == parent ? copy_run() : 1);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) < 0) {
        perror("cannot start a process in the guest");
        return 1;
    }
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

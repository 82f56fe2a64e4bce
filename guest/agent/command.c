/* Starts a command as the user, and in the place and environment, that a request names. */
#include "guest/agent/agent.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <grp.h>
#include <pty.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest/agent/container.h"
#include "guest/agent/copy.h"

#define GROUPS_MAX 256
#define WALK_DESCRIPTORS 64

enum { CANNOT_PREPARE = 125, CANNOT_EXECUTE = 126, NOT_FOUND = 127 };

static bool fail(struct command_failure *failure, uint32_t exit_code, const char *action,
                 const char *subject, const char *cause)
{
    failure->exit_code = exit_code;
    (void)snprintf(failure->text, sizeof failure->text, "cannot %s '%.300s' in the guest: %s",
                   action, subject, cause);
    return false;
}

static bool id_parse(const char *text, unsigned *id)
{
    char *end;
    unsigned long value = strtoul(text, &end, 10);
    *id = (unsigned)value;
    return end != text && !*end && value < UINT32_MAX;
}

/* A static program cannot load NSS modules, so accounts come from the files. */
static const struct passwd *account_find(const char *user)
{
    unsigned id;
    bool numeric = id_parse(user, &id);
    FILE *file = fopen("/etc/passwd", "re");
    const struct passwd *account = NULL;
    while (file && (account = fgetpwent(file)))
        if (numeric ? account->pw_uid == id : !strcmp(account->pw_name, user))
            break;
    if (file)
        (void)fclose(file);
    return account;
}

/* Collects the groups that list `member`, and looks up `primary` unless it is NULL. */
static bool groups_find(const char *member, const char *primary, gid_t *gid, gid_t *groups,
                        size_t *count)
{
    bool found = !primary || id_parse(primary, gid);
    FILE *file = fopen("/etc/group", "re");
    for (const struct group *group; file && (group = fgetgrent(file));) {
        if (!found && !strcmp(group->gr_name, primary)) {
            *gid = group->gr_gid;
            found = true;
        }
        for (char **name = group->gr_mem; *name; name++)
            if (!strcmp(*name, member) && *count < GROUPS_MAX)
                groups[(*count)++] = group->gr_gid;
    }
    if (file)
        (void)fclose(file);
    return found;
}

struct user {
    uid_t uid;
    gid_t gid, groups[GROUPS_MAX];
    size_t group_count;
    const struct passwd *account; /* NULL for a number that has none */
};

static bool user_find(const struct request *request, struct user *user,
                      struct command_failure *failure)
{
    char own[16];
    (void)snprintf(own, sizeof own, "%u", getuid());
    char *group = request->user ? request->user : own;
    const char *name = strsep(&group, ":");
    if (container && !strcmp(name, "root"))
        name = "0"; /* an image may have no accounts at all */
    const struct passwd *account = user->account = account_find(name);
    user->uid = account ? account->pw_uid : 0;
    if (!account && !id_parse(name, &user->uid))
        return fail(failure, CANNOT_PREPARE, "become", name, "no such user");
    /* Container images expect root's group for a user that is only a number. */
    user->gid = account ? account->pw_gid : container ? 0 : user->uid;
    user->group_count = 0;
    return groups_find(account ? account->pw_name : "", group, &user->gid, user->groups,
                       &user->group_count) ||
           fail(failure, CANNOT_PREPARE, "join", group, "no such group");
}

static const struct user *new_owner; /* nftw() passes no context */

static int entry_hand_over(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)type, (void)place;
    /* Even a change to the same owner would clear a program's set-ID bits. */
    bool is_owned = status->st_uid == new_owner->uid && status->st_gid == new_owner->gid;
    return is_owned ? 0 : lchown(path, new_owner->uid, new_owner->gid);
}

static bool user_become(const struct request *request, const struct user *user,
                        struct command_failure *failure)
{
    /* Otherwise the user could not open /dev/stdout and its like. */
    for (int descriptor = 0; descriptor < 3; descriptor++)
        (void)!fchown(descriptor, user->uid, user->gid);
    if (!request->user)
        return true;
    new_owner = user;
    for (char **path = request->handed_over; *path; path++)
        if (nftw(*path, entry_hand_over, WALK_DESCRIPTORS, FTW_PHYS | FTW_MOUNT) != 0)
            return fail(failure, CANNOT_PREPARE, "hand over", *path, strerror(errno));
    if (setgroups(user->group_count, user->groups) || setgid(user->gid) || setuid(user->uid))
        return fail(failure, CANNOT_PREPARE, "become", request->user, strerror(errno));
    return true;
}

static void environment_set(const struct request *request, const struct passwd *account)
{
    clearenv();
    setenv("PATH", DEFAULT_PATH, 1);
    setenv("HOME", account ? account->pw_dir : "/", 1);
    if (request->terminal)
        setenv("TERM", "xterm", 1);
    if (container) {
        container_set_environment(request);
        return;
    }
    setenv("LANG", "C.UTF-8", 1);
    if (account) {
        setenv("USER", account->pw_name, 1);
        setenv("LOGNAME", account->pw_name, 1);
        setenv("SHELL", account->pw_shell, 1);
    }
}

/* Returns only on failure. */
static void child_execute(const struct request *request, struct command_failure *failure)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int number = 1; number < NSIG; number++)
        (void)signal(number, SIG_DFL);
    umask(022);
    struct user user;
    if (!user_find(request, &user, failure))
        return;
    environment_set(request, user.account);
    if (!user_become(request, &user, failure))
        return;
    const char *home = getenv("HOME");
    if (!home || chdir(home))
        (void)!chdir("/");
    if (request->directory && chdir(request->directory)) {
        fail(failure, CANNOT_PREPARE, "enter", request->directory, strerror(errno));
        return;
    }
    for (char **variable = request->variables; *variable; variable++)
        putenv(*variable);
    if (request->is_copy) {
        closefrom(STDERR_FILENO + 1); /* as an exec would */
        _exit(copy_serve());
    }
    if (container)
        gpu_set_environment(request);
    execvp(request->arguments[0], request->arguments);
    fail(failure, errno == ENOENT ? NOT_FOUND : CANNOT_EXECUTE, "run", request->arguments[0],
         strerror(errno));
}

static pid_t fork_with_terminal(const struct request *request, struct command *command)
{
    pid_t pid = forkpty(&command->output, NULL, NULL, &request->window);
    if (pid > 0) {
        command->input = dup(command->output);
        command->errors = -1;
    }
    return pid;
}

static pid_t fork_with_pipes(struct command *command)
{
    int input[2], output[2], errors[2];
    if (pipe2(input, O_CLOEXEC) || pipe2(output, O_CLOEXEC) || pipe2(errors, O_CLOEXEC))
        return -1;
    pid_t pid = fork();
    if (pid == 0) {
        setsid();
        dup2(input[0], STDIN_FILENO);
        dup2(output[1], STDOUT_FILENO);
        dup2(errors[1], STDERR_FILENO);
        return 0;
    }
    close(input[0]);
    close(output[1]);
    close(errors[1]);
    *command = (struct command){.input = input[1], .output = output[0], .errors = errors[0]};
    return pid;
}

bool command_start(const struct request *request, struct command *command,
                   struct command_failure *failure)
{
    int report[2]; /* closed by a successful exec */
    pid_t pid = -1;
    if (!pipe2(report, O_CLOEXEC))
        pid = request->terminal ? fork_with_terminal(request, command) : fork_with_pipes(command);
    if (pid < 0)
        return fail(failure, CANNOT_PREPARE, "start", request->arguments[0], strerror(errno));
    if (pid == 0) {
        child_execute(request, failure);
        (void)!write(report[1], failure, sizeof *failure);
        _exit((int)failure->exit_code);
    }
    command->pid = pid;
    close(report[1]);
    bool started = read(report[0], failure, sizeof *failure) <= 0;
    close(report[0]);
    return started;
}

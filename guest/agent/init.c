/* The first process: it sets the guest up, keeps the agent running, and shuts the guest down. */
#include "guest/agent/container.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/input.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SHUTDOWN_TIMEOUT_MS = 10000, SHUTDOWN_POLL_MS = 5, RESTART_DELAY_S = 1 };
enum { INPUT_DEVICES_MAX = 8, LOWEST_PRIORITY = 19 };

struct init {
    sigset_t signals;
    pid_t agent, driver_loader;
    struct pollfd polls[1 + INPUT_DEVICES_MAX]; /* the signals come first */
    unsigned poll_count;
};

void init_complain(const char *what)
{
    (void)fprintf(stderr, "berth-agent: cannot %s: %s\n", what, strerror(errno));
}

static bool text_write(const char *path, int flags, const char *text)
{
    int file = open(path, O_WRONLY | O_CLOEXEC | flags, 0644);
    if (file < 0)
        return false;
    bool ok = write(file, text, strlen(text)) == (ssize_t)strlen(text);
    return close(file) == 0 && ok;
}

bool init_write_file(const char *path, const char *text)
{
    unlink(path);
    return text_write(path, O_CREAT | O_EXCL, text);
}

/* Images rely on the settings that Docker gives a container. */
static void kernel_configure(void)
{
    static const char *const settings[][2] = {
        {"/proc/sys/kernel/modprobe", KIT "/bin/modprobe"},
        {"/proc/sys/net/ipv4/ip_unprivileged_port_start", "0"},
        {"/proc/sys/net/ipv4/ping_group_range", "0 2147483647"},
    };
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++)
        if (!text_write(settings[i][0], 0, settings[i][1]))
            init_complain("change a setting of the kernel");
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){.rlim_cur = 1 << 16, .rlim_max = 1 << 20});
}

/* Returns 0 in the child. */
static pid_t child_start(const struct init *init)
{
    pid_t pid = fork();
    if (pid != 0)
        return pid;
    closefrom(STDERR_FILENO + 1);
    sigprocmask(SIG_UNBLOCK, &init->signals, NULL);
    return 0;
}

static void agent_start(struct init *init)
{
    init->agent = child_start(init);
    if (init->agent == 0)
        _exit(listener_serve());
}

/* These drivers load in the background, as no command has to wait for them. */
static void late_drivers_start(struct init *init)
{
    init->driver_loader = child_start(init);
    if (init->driver_loader != 0)
        return;
    setpriority(PRIO_PROCESS, 0, LOWEST_PRIORITY);
    drivers_load("late");
    _exit(0);
}

static void input_devices_open(struct init *init)
{
    glob_t found;
    if (glob("/dev/input/event*", 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc && i < INPUT_DEVICES_MAX; i++)
        init->polls[init->poll_count++] =
            (struct pollfd){open(found.gl_pathv[i], O_RDONLY | O_CLOEXEC), .events = POLLIN};
    globfree(&found);
}

static void processes_end(int signal_number)
{
    kill(-1, signal_number);
    int64_t deadline = clock_monotonic_ms() + SHUTDOWN_TIMEOUT_MS;
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) >= 0 && clock_monotonic_ms() < deadline;)
        if (pid == 0)
            usleep(SHUTDOWN_POLL_MS * 1000);
}

static _Noreturn void guest_shut_down(int how)
{
    processes_end(SIGTERM);
    processes_end(SIGKILL);
    sync();
    if (mount(NULL, "/", NULL, MS_REMOUNT | MS_RDONLY, NULL) != 0)
        init_complain("make the root file system read-only");
    reboot(how);
    _exit(1);
}

static void children_reap(struct init *init)
{
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;) {
        if (pid == init->driver_loader) {
            init->driver_loader = 0;
            input_devices_open(init);
        } else if (pid == init->agent) {
            sleep(RESTART_DELAY_S);
            agent_start(init);
        }
    }
}

/* BusyBox's reboot, halt and poweroff send these signals. */
static void signal_handle(struct init *init)
{
    struct signalfd_siginfo info;
    if (read(init->polls[0].fd, &info, sizeof info) != sizeof info)
        return;
    if (info.ssi_signo != SIGCHLD)
        guest_shut_down(info.ssi_signo == SIGTERM ? RB_AUTOBOOT : RB_POWER_OFF);
    children_reap(init);
}

static _Noreturn void init_serve(void)
{
    static const int watched[] = {SIGCHLD, SIGTERM, SIGUSR1, SIGUSR2};
    struct init init = {.poll_count = 1};
    sigemptyset(&init.signals);
    for (size_t i = 0; i < sizeof watched / sizeof *watched; i++)
        sigaddset(&init.signals, watched[i]);
    sigprocmask(SIG_BLOCK, &init.signals, NULL);
    init.polls[0] = (struct pollfd){signalfd(-1, &init.signals, SFD_CLOEXEC), .events = POLLIN};
    agent_start(&init);
    late_drivers_start(&init);
    for (;;) {
        poll(init.polls, init.poll_count, -1);
        for (unsigned i = 1; i < init.poll_count; i++) {
            struct input_event event;
            if (init.polls[i].revents && read(init.polls[i].fd, &event, sizeof event) > 0 &&
                event.type == EV_KEY && event.code == KEY_POWER)
                guest_shut_down(RB_POWER_OFF);
        }
        if (init.polls[0].revents)
            signal_handle(&init);
    }
}

_Noreturn void init_run(bool is_unpacking)
{
    static struct frame frame;
    container_load(&frame);
    mount("devtmpfs", "/dev", "devtmpfs", MS_NOSUID, "mode=755");
    mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
    mount("sysfs", "/sys", "sysfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
    kernel_configure();
    drivers_load("early");
    /* The kernel panics if this process ends, and the service then shows the console. */
    if (!root_mount(!is_unpacking))
        _exit(1);
    if (!is_unpacking) {
        if (!root_switch())
            _exit(1);
        network_configure();
        gpu_offer();
    }
    init_serve();
}

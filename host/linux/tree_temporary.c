#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "host/linux/tree_node.h"

static atomic_int temporary_folder = -1;
static char temporary_name[48];

void tree_temporary_remove(void)
{
    if (temporary_folder >= 0)
        unlinkat(temporary_folder, temporary_name, 0);
    temporary_folder = -1;
}

static void on_fatal_signal(int number)
{
    tree_temporary_remove();
    (void)raise(number);
}

static void signals_catch(void)
{
    static const int fatal[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    struct sigaction before, action = {.sa_handler = on_fatal_signal, .sa_flags = SA_RESETHAND};
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++)
        if (sigaction(fatal[i], NULL, &before) == 0 && before.sa_handler == SIG_DFL)
            sigaction(fatal[i], &action, NULL);
}

const char *tree_temporary_begin(int folder)
{
    static unsigned long long serial;
    static unsigned process;
    if (!process) {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        serial = (unsigned long long)now.tv_sec << 30 | (unsigned long long)now.tv_nsec;
        process = (unsigned)getpid();
        signals_catch();
    }
    (void)snprintf(temporary_name, sizeof temporary_name, ".berth-%x-%llx", process, serial++);
    temporary_folder = folder;
    return temporary_name;
}

int tree_temporary_rename(const char *name)
{
    if (renameat(temporary_folder, temporary_name, temporary_folder, name) < 0)
        return -errno;
    temporary_folder = -1;
    return 0;
}

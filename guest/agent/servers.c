/* Tells a job that is a server from one that is still at work. */
#include "guest/agent/agent.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SOCKETS_MAX = 4096 };

/* The names are "socket:[INODE]", as in the links in /proc/PID/fd. */
struct sockets {
    unsigned count;
    char names[SOCKETS_MAX][32];
};

/* A socket that listens has no remote port, whether of TCP or UDP. */
static void sockets_read(struct sockets *sockets, const char *path, const struct port_set *ports)
{
    FILE *table = fopen(path, "re");
    if (!table)
        return;
    char line[512], local[5], remote[5], inode[21];
    while (sockets->count < SOCKETS_MAX && fgets(line, sizeof line, table)) {
        if (sscanf(line, "%*s %*[0-9A-F]:%4s %*[0-9A-F]:%4s %*s %*s %*s %*s %*s %*s %20s", local,
                   remote, inode) != 3)
            continue;
        uint16_t port = (uint16_t)strtoul(local, NULL, 16);
        if (!strcmp(remote, "0000") && ports->bits[port / 8] >> port % 8 & 1)
            (void)snprintf(sockets->names[sockets->count++], sizeof *sockets->names, "socket:[%s]",
                           inode);
    }
    (void)fclose(table);
}

static pid_t parent_of(pid_t pid)
{
    char path[32], line[512] = "";
    (void)snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *status = fopen(path, "re");
    if (!status)
        return 0;
    (void)!fread(line, 1, sizeof line - 1, status);
    (void)fclose(status);
    const char *name_end = strrchr(line, ')'); /* then come the state's letter and the parent */
    return name_end && strlen(name_end) > 4 ? (pid_t)strtol(name_end + 4, NULL, 10) : 0;
}

static bool process_holds(pid_t pid, const struct sockets *sockets)
{
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *descriptors = opendir(path);
    if (!descriptors)
        return false;
    bool holds = false;
    for (const struct dirent *entry; !holds && (entry = readdir(descriptors));) {
        char target[sizeof *sockets->names] = "";
        (void)!readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target - 1);
        for (unsigned i = 0; !holds && i < sockets->count; i++)
            holds = !strcmp(target, sockets->names[i]);
    }
    closedir(descriptors);
    return holds;
}

bool process_serves(pid_t pid, const struct port_set *ports)
{
    static const char *const tables[] = {"/proc/net/tcp", "/proc/net/tcp6", "/proc/net/udp",
                                         "/proc/net/udp6"};
    static struct sockets sockets;
    sockets.count = 0;
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        sockets_read(&sockets, tables[i], ports);
    DIR *processes = sockets.count ? opendir("/proc") : NULL;
    if (!processes)
        return false;
    bool serves = false;
    for (const struct dirent *entry; !serves && (entry = readdir(processes));) {
        pid_t process = (pid_t)strtol(entry->d_name, NULL, 10), ancestor = process;
        while (ancestor > 1 && ancestor != pid)
            ancestor = parent_of(ancestor);
        serves = ancestor == pid && process_holds(process, &sockets);
    }
    closedir(processes);
    return serves;
}

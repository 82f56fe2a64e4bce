/* The plainest case of guest/seed/identity.sh: a copy that has neither SSH keys nor hooks. Every
 * warm start waits for it, and starting a shell would take longer than the work. */
#include "guest/agent/agent.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#define JOURNALS "/var/log/journal/"
#define ID_DIGITS 32
#define LINE_SIZE 256
#define OWN_ADDRESS "127.0.1.1"
#define HOSTS_SIZE_MAX 65536 /* a larger file is left to the script */
#define UPTIME_MAX_S 1800    /* from then on, the script decides whether it is too late */

static bool needs_script(void)
{
    static const char *const signs[] = {
        "/etc/berth/identity.d",       "/etc/ssh/sshd_config",      "/etc/ssh/ssh_host_ed25519_key",
        "/etc/ssh/ssh_host_ecdsa_key", "/etc/ssh/ssh_host_rsa_key",
    };
    for (size_t i = 0; i < sizeof signs / sizeof *signs; i++)
        if (access(signs[i], F_OK) == 0)
            return true;
    struct sysinfo system;
    return sysinfo(&system) != 0 || system.uptime >= UPTIME_MAX_S;
}

/* The line is empty if there is no such file. */
static void line_read(const char *path, char line[LINE_SIZE])
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = file < 0 ? 0 : read(file, line, LINE_SIZE - 1);
    line[size > 0 ? size : 0] = '\0';
    line[strcspn(line, "\n")] = '\0';
    if (file >= 0)
        close(file);
}

/* A file that does not exist is left so, unless `flags` has O_CREAT. */
static bool line_write(const char *path, int flags, const char *start, const char *rest)
{
    char line[2 * LINE_SIZE];
    int size = snprintf(line, sizeof line, "%s%s\n", start, rest);
    int file = open(path, O_WRONLY | O_CLOEXEC | flags, 0644);
    if (file < 0)
        return errno == ENOENT;
    bool ok = size < (int)sizeof line && write(file, line, (size_t)size) == size;
    return close(file) == 0 && ok;
}

/* journald goes on writing to the old id's folder, and journalctl looks under the new one. */
static bool journal_link(const char *machine_id)
{
    char old[LINE_SIZE], path[sizeof JOURNALS + LINE_SIZE], folder[PATH_MAX];
    line_read("/etc/machine-id", old);
    (void)snprintf(path, sizeof path, JOURNALS "%s", old);
    if (!*old || !realpath(path, folder))
        return true;
    (void)snprintf(path, sizeof path, JOURNALS "%s", machine_id);
    return symlink(folder, path) == 0 || errno == EEXIST;
}

static bool machine_id_set(const char *id)
{
    static const char *const paths[] = {"/etc/machine-id", "/var/lib/dbus/machine-id"};
    char machine_id[ID_DIGITS + 1] = "", present[LINE_SIZE];
    for (size_t used = 0; *id && used < ID_DIGITS; id++)
        if (*id != '-')
            machine_id[used++] = *id;
    bool ok = journal_link(machine_id);
    for (size_t i = 0; ok && i < sizeof paths / sizeof *paths; i++) {
        line_read(paths[i], present);
        ok = !strcmp(present, machine_id) || line_write(paths[i], O_TRUNC, machine_id, "");
    }
    return ok;
}

/* These are the lines that guest/seed/identity.sh drops. Debian's installer writes the tab. */
static bool line_names_self(const char *line, size_t size, const char *name)
{
    char forms[3][sizeof OWN_ADDRESS + 2 * (HOST_NAME_MAX + 1)];
    snprintf(forms[0], sizeof *forms, OWN_ADDRESS " %s", name);
    snprintf(forms[1], sizeof *forms, OWN_ADDRESS "\t%s", name);
    snprintf(forms[2], sizeof *forms, OWN_ADDRESS " %s %s", name, name);
    size -= line[size - 1] == '\n';
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++)
        if (strlen(forms[i]) == size && !memcmp(line, forms[i], size))
            return true;
    return false;
}

/* Returns the new size. */
static size_t own_lines_drop(char *text, size_t size, const char *name)
{
    for (size_t at = 0; at < size;) {
        const char *end = memchr(text + at, '\n', size - at);
        size_t length = end ? (size_t)(end - text) + 1 - at : size - at;
        if (line_names_self(text + at, length, name)) {
            memmove(text + at, text + at + length, size - at - length);
            size -= length;
        } else {
            at += length;
        }
    }
    return size;
}

/* The former name is dropped, as it may be another VM's and must not resolve to this guest. */
static bool hosts_rename(const char *name)
{
    static char text[HOSTS_SIZE_MAX];
    char former[HOST_NAME_MAX + 1] = "";
    gethostname(former, sizeof former);
    int file = open("/etc/hosts", O_RDWR | O_CLOEXEC);
    if (file < 0)
        return errno == ENOENT;
    ssize_t size = read(file, text, sizeof text);
    bool ok = size >= 0 && size < HOSTS_SIZE_MAX;
    ssize_t kept = ok ? (ssize_t)own_lines_drop(text, (size_t)size, former) : size;
    if (kept < size)
        ok = pwrite(file, text, (size_t)kept, 0) == kept && ftruncate(file, kept) == 0;
    close(file);
    bool ends_line = kept <= 0 || text[kept - 1] == '\n';
    return ok && line_write("/etc/hosts", O_APPEND,
                            ends_line ? OWN_ADDRESS " " : "\n" OWN_ADDRESS " ", name);
}

bool identity_set(const char *text)
{
    char name[LINE_SIZE], given[LINE_SIZE];
    const char *id = strchr(text, ' ');
    if (!id || strlen(text) >= LINE_SIZE || needs_script())
        return false;
    line_read(IDENTITY_MARKER, given);
    if (strcmp(given, text) == 0)
        return true;
    (void)snprintf(name, sizeof name, "%.*s", (int)(id - text), text);
    if (!hosts_rename(name) || sethostname(name, strlen(name)) != 0)
        return false;
    if (!line_write("/etc/hostname", O_TRUNC, name, ""))
        return false;
    if (!machine_id_set(id + 1))
        return false;
    return line_write(IDENTITY_MARKER, O_CREAT | O_TRUNC, text, "");
}

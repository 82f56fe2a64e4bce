#include "daemon/service/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "host/disk.h"

enum { OLD_LOGS = 3 };

static struct path old_path(const struct service *service, const char *name, unsigned age)
{
    char leaf[128];
    snprintf(leaf, sizeof leaf, "%s.%u", name, age);
    return path_join(service->folder.text, leaf);
}

/* No more than twice the limit, however fast somebody has written. */
static void tail_copy(uv_file log, int64_t size, int64_t limit, const char *to)
{
    uv_file copy =
        file_open(to, UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_TRUNC, &(struct error){0});
    char chunk[65536];
    int64_t at = size > 2 * limit ? size - limit : 0;
    for (int64_t count; at < size && (count = file_read(log, chunk, sizeof chunk, at)) > 0 &&
                        file_write(copy, chunk, (size_t)count) == 0;)
        at += count;
    file_close(copy);
}

void log_bound(const struct service *service, const char *name)
{
    struct path path = path_join(service->folder.text, name);
    int64_t limit = member_number(service->configuration, "log_size");
    struct error ignored; /* on a full disk, losing the old lines is the better evil */
    uv_stat_t status;
    if (!file_stat(path.text, &status, &ignored) || (int64_t)status.st_size < limit)
        return;
    uv_file log = file_open(path.text, UV_FS_O_RDWR, &ignored);
    if (log < 0)
        return;
    for (unsigned age = OLD_LOGS; age > 1; age--)
        file_rename(old_path(service, name, age - 1).text, old_path(service, name, age).text,
                    &ignored);
    tail_copy(log, (int64_t)status.st_size, limit, old_path(service, name, 1).text);
    host_disk_resize(log, 0);
    file_close(log);
}

void log_append(const struct service *service, const char *name, json_t *entry)
{
    char *line = json_dumps(entry, JSON_COMPACT);
    if (!line)
        return;
    size_t length = strlen(line);
    line[length] = '\n';
    log_bound(service, name);
    struct path path = path_join(service->folder.text, name);
    struct error error;
    uv_file log = file_open(path.text, UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_APPEND, &error);
    if (log < 0 || !file_check(file_write(log, line, length + 1), "write", path.text, &error))
        fprintf(stderr, "berthd: %s; the line was %.*s\n", error.message, (int)length, line);
    file_close(log);
    free(line);
}

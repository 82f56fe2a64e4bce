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

/* Copies at most twice the limit, however fast somebody has written. */
static bool tail_copy(uv_file log, int64_t size, int64_t limit, const char *to, struct error *error)
{
    uv_file copy = file_open(to, UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_TRUNC, error);
    char chunk[65536];
    bool ok = copy >= 0;
    int64_t count = 1;
    for (int64_t at = size > 2 * limit ? size - limit : 0; ok && count && at < size; at += count) {
        count = file_read(log, chunk, sizeof chunk, at);
        ok = file_check(count < 0 ? count : file_write(copy, chunk, (size_t)count), "write", to,
                        error);
    }
    file_close(copy);
    return ok;
}

static bool old_logs_shift(const struct service *service, const char *name, struct error *error)
{
    for (unsigned age = OLD_LOGS; age > 1; age--) {
        struct path newer = old_path(service, name, age - 1);
        if (file_exists(newer.text) &&
            !file_rename(newer.text, old_path(service, name, age).text, error))
            return false;
    }
    return true;
}

void log_bound(const struct service *service, const char *name)
{
    struct path path = path_join(service->folder.text, name);
    int64_t limit = member_number(service->configuration, "log_size");
    struct error error;
    uv_stat_t status;
    if (!file_stat(path.text, &status, &error) || (int64_t)status.st_size < limit)
        return;
    /* A complaint about a log that cannot be opened would only make that log longer. */
    uv_file log = file_open(path.text, UV_FS_O_RDWR, &error);
    if (log < 0)
        return;
    bool is_kept =
        old_logs_shift(service, name, &error) &&
        tail_copy(log, (int64_t)status.st_size, limit, old_path(service, name, 1).text, &error);
    /* The log is emptied either way, so that it cannot fill the disk. */
    host_disk_resize(log, 0);
    file_close(log);
    if (!is_kept)
        error_log(&error, "the old lines of %s are lost", name);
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

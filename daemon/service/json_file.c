#include "daemon/service/json_file.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/members.h"
#include "host/files.h"

enum { RECORD_LIMIT = 16 << 20 };

json_t *json_file_read(const char *path, struct error *error)
{
    size_t size;
    char *text = file_load(path, RECORD_LIMIT, &size, error);
    if (!text)
        return NULL;
    json_error_t fault;
    json_t *record = json_loadb(text, size, 0, &fault);
    free(text);
    int64_t version = member_number(record, "version");
    if (version >= 1 && version <= RECORD_VERSION)
        return record;
    if (version > RECORD_VERSION)
        error_set(error, ERR_NEWER_RECORD, "%s was written by a newer Berth; upgrade to use it",
                  path);
    else
        error_set(error, ERR_DAMAGED_RECORD, "%s is damaged: %s", path,
                  record ? "it has no version" : fault.text);
    json_decref(record);
    return NULL;
}

bool json_file_write(const char *path, json_t *record, struct error *error)
{
    if (!json_object_get(record, "version"))
        json_object_set_new(record, "version", json_integer(1));
    char *text = json_dumps(record, JSON_INDENT(2));
    if (!text)
        return file_check(UV_ENOMEM, "write", path, error);
    size_t size = strlen(text);
    text[size++] = '\n';
    bool ok = size <= RECORD_LIMIT
                  ? file_replace(path, text, size, error)
                  : error_set(error, ERR_TOO_LARGE, "%s would be larger than %d MiB", path,
                              RECORD_LIMIT >> 20);
    free(text);
    return ok;
}

int64_t wall_clock_now(void)
{
    return time(NULL);
}

json_t *time_text_at(int64_t seconds)
{
    time_t instant = (time_t)seconds;
    struct tm parts;
    char text[32];
    if (!OPENSSL_gmtime(&instant, &parts) ||
        !strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &parts))
        return NULL;
    return json_string(text);
}

json_t *time_text(json_t *seconds)
{
    return seconds ? time_text_at(json_integer_value(seconds)) : NULL;
}

/* The values of the flags for shared folders and commands. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"

/* Docker's options for SELinux and for caching mean nothing here. */
static bool options_take(char *text, bool *is_read_only)
{
    static const char known[] = ",ro,rw,z,cached,delegated,consistent,";
    for (char *at = text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    for (const char *option = strtok(text, ","); option; option = strtok(NULL, ",")) {
        char word[16];
        snprintf(word, sizeof word, ",%s,", option);
        if (!strstr(known, word))
            return false;
        *is_read_only |= !strcmp(option, "ro");
    }
    return true;
}

/* Taken apart from the end, so that the host's folder may hold colons, as C:\src does. */
static json_t *mount_parse(const char *text, bool may_be_volume, struct error *error)
{
    struct path folder = path_of(text);
    char *mount_point = text_cut_tail(folder.text, ':');
    bool is_read_only = false;
    if (mount_point && *mount_point != '/' && options_take(mount_point, &is_read_only))
        mount_point = text_cut_tail(folder.text, ':');
    if (!mount_point || *mount_point != '/') {
        error_set(error, ERR_USAGE, "expected DIR:/GUESTDIR[:ro], not \"%s\"", text);
        return NULL;
    }
    bool is_volume =
        may_be_volume && isalnum((unsigned char)*folder.text) && !strpbrk(folder.text, "/\\:");
    return json_pack("{so so sb}", is_volume ? "name" : "folder",
                     (is_volume ? parse_text : parse_path)(folder.text, error), "mount_point",
                     parse_text(mount_point, error), "readonly", is_read_only);
}

json_t *parse_share(const char *text, struct error *error)
{
    return mount_parse(text, false, error);
}

json_t *parse_volume(const char *text, struct error *error)
{
    return mount_parse(text, true, error);
}

static json_t *copy_of(const char *host, const char *guest, const char *text, struct error *error)
{
    if (host && *host && guest && *guest)
        return json_pack("{so so}", "host", parse_text(host, error), "guest",
                         parse_text(guest, error));
    error_set(error, ERR_USAGE, "expected two paths with a colon between them, not \"%s\"", text);
    return NULL;
}

/* In both, only the host's path may hold colons. */
json_t *parse_copy_in(const char *text, struct error *error)
{
    struct path host = path_of(text);
    return copy_of(host.text, text_cut_tail(host.text, ':'), text, error);
}

json_t *parse_copy_out(const char *text, struct error *error)
{
    struct path guest = path_of(text);
    char *host = strchr(guest.text, ':');
    if (host)
        *host++ = '\0';
    return copy_of(host, guest.text, text, error);
}

/* A name alone passes on the caller's own value, which then shows in no list of processes. If
 * the caller has none, the result is JSON null. */
json_t *parse_variable(const char *text, struct error *error)
{
    const char *own = getenv(text);
    json_t *variable = strchr(text, '=') ? json_string(text)
                       : own             ? json_sprintf("%s=%s", text, own)
                                         : json_null();
    if (variable && *text && *text != '=')
        return variable;
    json_decref(variable);
    error_set(error, ERR_USAGE, "expected NAME=VALUE or NAME, in UTF-8, not \"%s\"", text);
    return NULL;
}

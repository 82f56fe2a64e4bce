/* From flags' values to the API's JSON. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "common/reference.h"

static json_t *refuse(const char *expected, const char *text, struct error *error)
{
    error_set(error, ERR_USAGE, "expected %s, not \"%s\"", expected, text);
    return NULL;
}

char *text_cut_tail(char *text, char separator)
{
    char *found = strrchr(text, separator);
    if (found)
        *found++ = 0;
    return found;
}

json_t *parse_text(const char *text, struct error *error)
{
    json_t *value = json_string(text);
    return value ? value : refuse("text in UTF-8", text, error);
}

json_t *parse_integer(const char *text, struct error *error)
{
    char *end;
    errno = 0;
    long long number = strtoll(text, &end, 10);
    return *text && !*end && !errno ? json_integer(number) : refuse("a whole number", text, error);
}

json_t *parse_path(const char *text, struct error *error)
{
    struct path path = path_absolute(text);
    return *text && *path.text ? parse_text(path.text, error) : refuse("a path", text, error);
}

/* A bare word is a stored image's name, and one with a tag, a digest or a registry is a container
 * image's reference, unless it looks like a file's or is one. */
json_t *parse_name_or_path(const char *text, struct error *error)
{
    static const char *const endings[] = {".img",  ".raw", ".qcow2", ".vdi",
                                          ".vmdk", ".vhd", ".vhdx",  ".iso"};
    uv_stat_t status;
    bool is_path = (path_leaf(text) != text && !reference_is_explicit(text)) ||
                   (file_stat(text, &status, error) && (status.st_mode & S_IFMT) != S_IFDIR);
    const char *ending = strrchr(text, '.');
    for (size_t i = 0; ending && i < sizeof endings / sizeof *endings; i++)
        is_path |= strcasecmp(ending, endings[i]) == 0;
    return is_path ? parse_path(text, error) : parse_text(text, error);
}

json_t *parse_on_off(const char *text, struct error *error)
{
    if (strcasecmp(text, "on") != 0 && strcasecmp(text, "off") != 0)
        return refuse("on or off", text, error);
    return json_boolean(strcasecmp(text, "on") == 0);
}

/* KEY=VALUE as an object. Consumes `bare`, the value of a KEY alone. */
static json_t *pair_parse(const char *text, value_parser *parse, json_t *bare, struct error *error)
{
    size_t length = strcspn(text, "=");
    json_t *value = text[length] ? parse(text + length + 1, error) : bare;
    if (!value)
        return NULL;
    json_t *pair = json_object();
    if (json_object_setn_new(pair, text, length, value) == 0 && length)
        return pair;
    json_decref(pair);
    return refuse("KEY=VALUE in UTF-8", text, error);
}

json_t *parse_pair(const char *text, struct error *error)
{
    return pair_parse(text, parse_text, json_null(), error);
}

static json_t *parse_switch_or_default(const char *text, struct error *error)
{
    return *text ? parse_on_off(text, error) : json_null();
}

json_t *parse_cpu_feature(const char *text, struct error *error)
{
    return pair_parse(text, parse_switch_or_default, json_true(), error);
}

static const struct disk_option {
    const char *name;
    value_parser *parse;
} disk_options[] = {
    {"controller", parse_text}, {"cache", parse_on_off}, {"format", parse_text},
    {"readonly", parse_on_off}, {"cdrom", parse_on_off},
};

static const struct disk_option *disk_option_find(const char *text)
{
    size_t length = strcspn(text, "=");
    for (size_t i = 0; i < sizeof disk_options / sizeof *disk_options; i++) {
        if (strlen(disk_options[i].name) == length && !strncmp(disk_options[i].name, text, length))
            return &disk_options[i];
    }
    return NULL;
}

/* Options are taken off the end until what is left is a file, so its name may hold commas. */
json_t *parse_disk(const char *text, struct error *error)
{
    struct path file = path_of(text);
    json_t *disk = json_object(), *path = NULL;
    bool ok = true;
    for (char *comma; ok && !file_exists(file.text) && (comma = strrchr(file.text, ','));) {
        const struct disk_option *option = disk_option_find(comma + 1);
        *comma = '\0';
        if (!option && !file_exists(file.text) && !strchr(comma + 1, '=')) {
            *comma = ',';
            break;
        }
        json_t *pair =
            option ? pair_parse(comma + 1, option->parse, json_true(), error)
                   : refuse("controller=, cache=, format=, readonly or cdrom", comma + 1, error);
        ok = pair && json_object_update_new(disk, pair) == 0;
    }
    if (ok && (path = parse_path(file.text, error)) && json_object_set_new(disk, "file", path) == 0)
        return disk;
    json_decref(disk);
    return NULL;
}

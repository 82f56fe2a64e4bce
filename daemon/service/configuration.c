#include "daemon/service/configuration.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/container.h"
#include "common/text.h"
#include "host/files.h"

enum { FILE_LIMIT = 1 << 20, NAME_SIZE = 64 };

static const struct field fields[] = {
    {"listen", FIELD_TEXT, .min = 1, .max = 256},
    {"tls_certificate", FIELD_PATH, .traits = 0},
    {"tls_key", FIELD_PATH, .traits = 0},
    {"idle_timeout", FIELD_DURATION, .min = 1, .max = A_DAY, .fallback = "60"},
    {"upload_limit", FIELD_SIZE, .min = 1 << 20, .max = INT64_C(1) << 50,
     .fallback = "1099511627776"},
    {"memory_limit", FIELD_SIZE, .min = 1 << 20, .max = INT64_C(1) << 50},
    {"warm_limit", FIELD_SIZE, .max = INT64_C(1) << 50, .fallback = "4294967296"},
    {"blob_limit", FIELD_SIZE, .max = INT64_C(1) << 50, .fallback = "68719476736"},
    {"registry_mirrors", FIELD_TEXT, .max = 4096},
    {"operator_registries", FIELD_TEXT, .max = 4096, .fallback = "\"docker.io\""},
    {"container_limit", FIELD_SIZE, .min = 1 << 20, .max = CONTAINER_DISK_MAX,
     .fallback = "137438953472"},
    {"log_size", FIELD_SIZE, .min = 4 << 10, .max = 1 << 30, .fallback = "8388608"},
    {"relax_confinement", FIELD_CHOICE, .choices = "none, desktop, token, both",
     .fallback = "\"none\""},
    {0},
};

/* A name may be in any letter case, and have dashes for underscores. An empty value restores the
 * default. */
static bool setting_apply(json_t **settings, const char *given_name, const char *text,
                          const char *folder, struct error *error)
{
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s", given_name);
    for (char *at = name; *at; at++)
        *at = (char)(*at == '-' ? '_' : tolower((unsigned char)*at));
    const struct field *field = fields;
    while (field->name && strcmp(field->name, name) != 0)
        field++;
    bool is_relative = field->kind == FIELD_PATH && !path_is_absolute(text);
    json_t *change = json_object();
    json_object_set_new_nocheck(change, name,
                                *text ? text_from(is_relative ? path_join(folder, text).text : text)
                                      : json_null());
    json_t *changed = fields_apply(fields, *settings, change, error);
    json_decref(change);
    if (changed) {
        json_decref(*settings);
        *settings = changed;
    }
    return changed != NULL;
}

static char *trim(char *text)
{
    text += strspn(text, " \t");
    for (size_t length = strlen(text); length && strchr(" \t", text[length - 1]);)
        text[--length] = '\0';
    return text;
}

/* Strips the quotes around a value and the comment after it. Returns NULL if a quote is not closed,
 * or if anything but a comment follows it. */
static char *value_unquote(char *text)
{
    char *value = trim(text);
    if (*value == '"' || *value == '\'') {
        char *end = strchr(value + 1, *value);
        if (!end)
            return NULL;
        const char *rest = trim(end + 1);
        if (*rest && *rest != '#')
            return NULL;
        *end = '\0';
        return value + 1;
    }
    for (char *at = value; (at = strchr(at, '#')); at++) {
        if (at == value || strchr(" \t", at[-1])) {
            *at = '\0';
            break;
        }
    }
    return trim(value);
}

static bool line_apply(json_t **settings, char *line, const char *folder, struct error *error)
{
    for (char *at = line; (at = strstr(at, "\xc2\xa0"));) /* no-break spaces, from a web page */
        at[0] = at[1] = ' ';
    line = trim(line);
    if (!*line || *line == '#' || *line == ';')
        return true;
    char *equals = strchr(line, '=');
    if (!equals)
        return error_set(error, ERR_INVALID_FIELD, "expected NAME = VALUE, not \"%.100s\"", line);
    *equals = '\0';
    const char *value = value_unquote(equals + 1);
    return value ? setting_apply(settings, trim(line), value, folder, error)
                 : error_set(error, ERR_INVALID_FIELD, "quotes must enclose the whole value");
}

static bool file_apply(json_t **settings, const char *path, struct error *error)
{
    size_t size;
    char *text = file_load(path, FILE_LIMIT, &size, error);
    if (!text)
        return false;
    json_t *utf8 = strlen(text) == size ? json_string(text) : NULL;
    bool ok = utf8 || error_set(error, ERR_INVALID_FIELD, "%s is not in UTF-8; save it so", path);
    json_decref(utf8);
    char *line = text + (strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    for (unsigned number = 1; ok && *line; number++) {
        char *end = line + strcspn(line, "\r\n");
        char *next = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        ok = line_apply(settings, line, path_parent(path).text, error) ||
             error_prefix(error, "%s, line %u", path, number);
        line = next;
    }
    free(text);
    return ok;
}

/* Adds each flag to `given`, as {name: text}. */
static bool flags_collect(char **at, json_t *given, struct error *error)
{
    for (; *at; at++) {
        const char *flag = *at, *equals = strchr(flag, '=');
        if (strncmp(flag, "--", 2) != 0)
            return error_set(error, ERR_USAGE, "unknown argument \"%s\"", flag);
        const char *value = equals ? equals + 1 : *++at;
        if (!value)
            return error_set(error, ERR_USAGE, "%s is unknown, or needs a value", flag);
        json_object_setn_new_nocheck(given, flag + 2, strcspn(flag + 2, "="), text_from(value));
    }
    return true;
}

json_t *configuration_read(const char *state_folder, char **flags, struct error *error)
{
    json_t *given = json_object(), *settings = fields_apply(fields, NULL, given, error);
    bool ok = flags_collect(flags, given, error);
    const char *chosen = text_member(given, "config", NULL);
    struct path path = chosen ? path_absolute(chosen) : path_join(state_folder, CONFIGURATION_FILE);
    if (ok && (chosen || file_exists(path.text)))
        ok = file_apply(&settings, path.text, error);
    json_object_del(given, "config");
    for (void *at = json_object_iter(given); ok && at; at = json_object_iter_next(given, at)) {
        ok = setting_apply(&settings, json_object_iter_key(at),
                           json_string_value(json_object_iter_value(at)), path_absolute(".").text,
                           error);
        if (!ok)
            error->code = ERR_USAGE;
    }
    json_decref(given);
    if (!ok)
        json_decref(settings);
    return ok ? settings : NULL;
}

/* The files that the command line reads, mostly as flags' values. */
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "common/base64.h"

enum { FILE_LIMIT = 256 << 10 };

struct path data_path(const char *name)
{
    struct path program = {""};
    uv_exepath(program.text, &(size_t){sizeof program.text});
    struct path prefix = path_parent(path_parent(program.text).text);
    return path_join(path_join(prefix.text, "share/berth").text, name);
}

json_t *parse_file_base64(const char *text, struct error *error)
{
    size_t size;
    char *bytes = file_load(text, FILE_LIMIT, &size, error);
    if (!bytes)
        return NULL;
    char *encoded = base64_encode(bytes, size);
    json_t *value = json_string(encoded);
    if (!value)
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    free(encoded);
    free(bytes);
    return value;
}

char *file_load_text(const char *path, size_t limit, struct error *error)
{
    static const char byte_order_mark[3] = "\xef\xbb\xbf";
    size_t size;
    char *text = file_load(path, limit, &size, error);
    json_t *checked = text && strlen(text) == size ? json_string(text) : NULL;
    json_decref(checked);
    if (text && !checked) {
        error_set(error, ERR_USAGE, "%s is not text in UTF-8; UTF-16 has to be saved again", path);
        free(text);
        return NULL;
    }
    if (text && !strncmp(text, byte_order_mark, sizeof byte_order_mark))
        memmove(text, text + sizeof byte_order_mark, size + 1 - sizeof byte_order_mark);
    return text;
}

json_t *parse_text_file(const char *path, struct error *error)
{
    char *text = file_load_text(path, FILE_LIMIT, error);
    json_t *value = text ? json_string(text) : NULL;
    free(text);
    return value;
}

json_t *parse_line_file(const char *path, struct error *error)
{
    char *text = file_load_text(path, FILE_LIMIT, error);
    json_t *value = text ? json_stringn(text, strcspn(text, "\r\n")) : NULL;
    free(text);
    return value;
}

/* As Docker reads it: a value is all that follows the "=", with any quotes. */
json_t *parse_variable_file(const char *path, struct error *error)
{
    char *text = file_load_text(path, AGENT_REQUEST_MAX, error);
    json_t *variables = text ? json_array() : NULL;
    unsigned number = 1;
    for (char *line = text, *next; variables && *line; line = next, number++) {
        char *end = line + strcspn(line, "\r\n");
        next = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        line += strspn(line, " \t");
        if (!*line || *line == '#')
            continue;
        bool has_name = *line != '=' && strcspn(line, " \t") >= strcspn(line, "=");
        json_t *variable = has_name ? parse_variable(line, error) : NULL;
        if (json_is_string(variable))
            json_array_append_new(variables, variable);
        if (variable)
            continue;
        error_set(error, ERR_USAGE, "%s, line %u: expected NAME=VALUE, with no space in the name",
                  path, number);
        json_decref(variables);
        variables = NULL;
    }
    free(text);
    return variables;
}

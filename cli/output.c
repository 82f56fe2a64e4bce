#include "cli/output.h"

#include <string.h>

#include "common/members.h"

enum { MAX_COLUMNS = 16, GAP = 2 };

struct short_text size_text(json_int_t bytes)
{
    static const char *const units[] = {"", "K", "M", "G", "T", "P"};
    double amount = (double)bytes;
    unsigned unit = 0;
    for (; amount >= 1024 && unit < 5; unit++)
        amount /= 1024;
    struct short_text size;
    snprintf(size.text, sizeof size.text, "%.*f%s", amount != (double)(int)amount, amount,
             units[unit]);
    return size;
}

void print_text(FILE *stream, const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at < ' ' || *at == 0x7f)
            fprintf(stream, "\\x%02x", *at);
        else
            fputc(*at, stream);
    }
}

void print_warning(const char *text)
{
    fputs("berth: warning: ", stderr);
    print_text(stderr, text);
    fputc('\n', stderr);
}

void print_json(json_t *json)
{
    json_dumpf(json, stdout, JSON_INDENT(2));
    putchar('\n');
}

static bool holds_bytes(const char *key)
{
    static const char *const keys[] = {"memory", "gpu_memory", "disk_size", "size", "used", "own"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        if (strcmp(keys[i], key) == 0)
            return true;
    }
    return false;
}

static const char *scalar_text(const char *key, json_t *value, struct short_text *buffer)
{
    if (json_is_string(value))
        return json_string_value(value);
    if (json_is_boolean(value))
        return json_is_true(value) ? "yes" : "no";
    if (json_is_real(value))
        snprintf(buffer->text, sizeof buffer->text, "%g", json_real_value(value));
    else if (!json_is_integer(value))
        return "-";
    else if (holds_bytes(key))
        *buffer = size_text(json_integer_value(value));
    else
        snprintf(buffer->text, sizeof buffer->text, "%" JSON_INTEGER_FORMAT,
                 json_integer_value(value));
    return buffer->text;
}

static void members_print(json_t *object, int indent, const char *bullet);

static void value_print(const char *key, json_t *value, int indent)
{
    struct short_text buffer;
    if (json_is_object(value)) {
        members_print(value, indent, "");
    } else if (json_is_array(value)) {
        for (size_t i = 0; i < json_array_size(value); i++) {
            json_t *item = json_array_get(value, i);
            if (json_is_object(item)) {
                members_print(item, indent + GAP, "- ");
            } else {
                printf("%*s", indent, "");
                value_print(key, item, indent);
            }
        }
    } else {
        print_text(stdout, scalar_text(key, value, &buffer));
        putchar('\n');
    }
}

static void members_print(json_t *object, int indent, const char *bullet)
{
    size_t width = 0;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        if (strlen(json_object_iter_key(at)) > width)
            width = strlen(json_object_iter_key(at));
    }
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *key = json_object_iter_key(at);
        json_t *value = json_object_iter_value(at);
        bool is_nested = json_is_object(value) || json_is_array(value);
        if (is_nested && json_object_size(value) + json_array_size(value) == 0)
            continue;
        printf("%*s", indent, bullet);
        bullet = "";
        print_text(stdout, key);
        printf(":%*s", is_nested ? 0 : (int)(width - strlen(key)) + 1, is_nested ? "\n" : "");
        value_print(key, value, indent + GAP);
    }
}

void print_members(json_t *object)
{
    members_print(object, 0, "");
}

/* A missing row stands for the titles. */
static const char *cell_text(const struct column *column, json_t *row, struct short_text *buffer)
{
    json_t *value = json_object_get(row, column->member);
    if (column->inner)
        value = json_object_get(value, column->inner);
    return row ? scalar_text(column->member, value, buffer) : column->title;
}

void print_table(const struct column *columns, json_t *rows)
{
    size_t widths[MAX_COLUMNS] = {0};
    struct short_text buffer;
    for (size_t line = 0; line <= json_array_size(rows); line++) {
        for (unsigned i = 0; columns[i].title; i++) {
            size_t width = strlen(cell_text(&columns[i], json_array_get(rows, line), &buffer));
            widths[i] = width > widths[i] ? width : widths[i];
        }
    }
    for (size_t line = 0; line <= json_array_size(rows); line++) {
        json_t *row = line ? json_array_get(rows, line - 1) : NULL;
        for (unsigned i = 0; columns[i].title; i++) {
            const char *text = cell_text(&columns[i], row, &buffer);
            print_text(stdout, text);
            printf("%*s", columns[i + 1].title ? (int)(widths[i] - strlen(text)) + GAP : 0, "");
        }
        putchar('\n');
    }
}

void print_warnings(json_t *reply)
{
    json_t *warnings = json_object_get(reply, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        print_warning(item_text(warnings, i));
}

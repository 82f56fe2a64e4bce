/* Results as people read them. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

struct short_text {
    char text[32];
};

struct short_text size_text(json_int_t bytes); /* such as "1.5G" */

/* Shows control characters as escapes, so that neither a guest nor a file's name can drive the
 * terminal or break a line. */
void print_text(FILE *stream, const char *text);

/* A line on standard error. */
void print_warning(const char *text);
void print_warnings(json_t *reply); /* those that it lists; it may be NULL */

void print_json(json_t *json);

/* One member to a line, with nested values indented. */
void print_members(json_t *object);

struct column {
    const char *title, *member, *inner; /* `inner`, if set, is a member of that member */
};

/* The columns end with one that has no title. */
void print_table(const struct column *columns, json_t *rows);

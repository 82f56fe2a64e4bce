/* An untrusted XML document as a tree. Names have lost their namespace prefix, which differs
 * between the versions of OVF. Every function that takes an element also takes NULL. */
#pragma once

#include <stdint.h>

#include "common/error.h"

struct xml {
    char *name, *text;
    char **attributes; /* names and values by turns, then NULL */
    struct xml *parent, *first, *last, *next;
};

/* A document with a DOCTYPE is refused, so it has no entities. NULL on failure. */
struct xml *xml_load(const char *path, struct error *error);
void xml_free(struct xml *root);

/* The first child of that name; `path` may go on, as in "Hardware/CPU". */
const struct xml *xml_find(const struct xml *element, const char *path);
const struct xml *xml_next(const struct xml *element); /* sibling of the same name */

/* What follows `element` in the document, as long as that is inside `root`. */
const struct xml *xml_walk(const struct xml *element, const struct xml *root);

unsigned xml_count(const struct xml *root); /* with all that is inside it */

#define xml_foreach(each, parent, path)                                                            \
    for (const struct xml *(each) = xml_find(parent, path); (each); (each) = xml_next(each))

/* These give "" or `fallback` for what is missing. Text has no space around it. */
const char *xml_attribute(const struct xml *element, const char *name);
const char *xml_text(const struct xml *element, const char *path);
bool xml_has(const struct xml *element, const char *attribute, const char *value); /* in any case */
int64_t xml_number(const char *text, int64_t fallback);

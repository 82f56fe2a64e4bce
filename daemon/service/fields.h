/* Checks JSON objects from users against a table of their members. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "common/error.h"
#include "common/units.h"

enum { NAME_LIMIT = 63 };
enum { A_DAY = 86400, A_WEEK = 7 * A_DAY, TEN_YEARS = 3650 * A_DAY };

#define FORMAT_CHOICES "raw, qcow2, vdi, vmdk, vhd, vhdx"

enum field_kind {
    FIELD_BOOLEAN,
    FIELD_INTEGER,  /* from `min` to `max` */
    FIELD_SIZE,     /* bytes, or text such as "2G"; stored as bytes */
    FIELD_DURATION, /* seconds, or text such as "30m"; stored as seconds */
    FIELD_TEXT,     /* from `min` to `max` bytes */
    FIELD_CHOICE,
    FIELD_NAME,
    FIELD_PATH, /* absolute */
    FIELD_NAME_OR_PATH,
    FIELD_OBJECT,
};

/* A table ends with an entry that has no name. */
struct field {
    const char *name;
    enum field_kind kind;
    int64_t min, max;
    const char *choices;         /* "a, b, c" */
    const struct field *members; /* of an object */
    unsigned list;               /* if not 0, an array of at most so many such values */
    unsigned map;                /* if not 0, an object of at most so many such values */
    const char *fallback;        /* the default, as JSON */
    bool required;
    bool is_privileged; /* it opens the host to a guest or a caller, as every path does */
    unsigned traits;    /* for the table's owner */
};

/* A new object: `base`, which may be NULL, with `changes` applied as a JSON merge patch, every
 * change checked and every default filled in. NULL on failure. */
json_t *fields_apply(const struct field *table, json_t *base, json_t *changes, struct error *error);

/* A name is safe as a file's name and as part of a URL. `what` is for the message. */
bool name_check(const char *what, const char *name, struct error *error);

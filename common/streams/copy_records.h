/* The records in which files travel to and from a guest. docs/internals/agent-protocol.md describes
 * them. They have the header of the agent's frames, and are the input and output of the agent's
 * copying command.
 *
 * The agent links the copy_*.c files too, so they use no library. */
#pragma once

#include "common/agent_protocol.h"
#include "common/error.h"
#include "host/tree.h"

/* What the command writes first. A change that older agents cannot follow needs a new number. */
#define COPY_GREETING "berth-copy-1"

enum copy_record_type {
    /* The request, with a path in the guest. */
    COPY_GET = 1,
    COPY_PUT = 2,
    COPY_READ = 3,  /* a file's bytes, as COPY_DATA and COPY_HOLE up to COPY_END */
    COPY_WRITE = 4, /* the same */

    /* Entries. Their order is that of enum tree_kind. */
    COPY_FILE = 16,
    COPY_FOLDER = 17,
    COPY_SYMLINK = 18,
    COPY_FIFO = 19,
    COPY_SOCKET = 20,
    COPY_HARD_LINK = 21,

    COPY_DATA = 32,
    COPY_HOLE = 33,     /* its size (high, low) */
    COPY_END = 34,      /* of a file or folder */
    COPY_LEFT_OUT = 35, /* "PATH: why", in place of an entry or of a file's COPY_END */
};

enum {
    COPY_PAYLOAD_MAX = 128 << 10,
    COPY_NAME_LIMIT = 1024,
    COPY_DEPTH_MAX = 2048,
    COPY_MODE_TO_FOLDER = 040000, /* in the mode of a symbolic link, as Windows needs to know */
    COPY_EXIT_NOT_FOUND = 2,
};

struct copy_entry {
    struct tree_attributes attributes;
    uint32_t number; /* 1, 2, 3... for the files that have other names, and otherwise 0 */
    const char *name, *target;
};

struct copy_writer {
    bool (*write)(void *context, const void *data, size_t size, struct error *error);
    void *context;
    size_t used;
    uint8_t buffer[2 * COPY_PAYLOAD_MAX];
};

bool copy_write(struct copy_writer *writer, enum copy_record_type type, const void *payload,
                size_t size, struct error *error);
bool copy_write_entry(struct copy_writer *writer, enum copy_record_type type,
                      const struct copy_entry *entry, struct error *error);
bool copy_write_hole(struct copy_writer *writer, uint64_t size, struct error *error);
bool copy_flush(struct copy_writer *writer, struct error *error);

/* For a payload that is made in place: gives room for COPY_PAYLOAD_MAX bytes, or NULL. */
uint8_t *copy_write_begin(struct copy_writer *writer, struct error *error);
void copy_write_end(struct copy_writer *writer, enum copy_record_type type, size_t size);

struct copy_reader {
    /* Gives a count above 0, or fails. */
    bool (*read)(void *context, void *data, size_t room, size_t *count, struct error *error);
    void *context;

    /* The latest record. */
    uint8_t type;
    uint32_t size;
    const uint8_t *payload;

    size_t start, end;
    uint8_t buffer[4 * COPY_PAYLOAD_MAX];
};

bool copy_read(struct copy_reader *reader, struct error *error);

/* These decode the latest record. An entry's name is one part of a path, and never "..". */
bool copy_parse_entry(const struct copy_reader *reader, struct copy_entry *entry,
                      struct error *error);
bool copy_parse_hole(const struct copy_reader *reader, uint64_t *size, struct error *error);

bool copy_malformed(const char *fault, struct error *error); /* returns false */

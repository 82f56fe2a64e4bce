/* Turns records into files and trees. The records are untrusted: nothing is written outside the
 * destination or through a link that is inside it, and no device is made. */
#pragma once

#include "common/streams/copy_records.h"

struct copy_destination {
    /* The entry goes into this if it is a folder or ends in a slash, and otherwise becomes it. */
    const char *path;
    /* The entry's name in that folder, or "." for a folder's contents. NULL leaves it to the
     * sender. */
    const char *name;
    bool allows_set_id;
};

/* Receives one entry. What cannot be made in a folder is left out, which fails the call once the
 * rest has arrived. */
bool copy_receive(struct copy_reader *reader, const struct copy_destination *destination,
                  struct error *error);

/* Answers COPY_WRITE: replaces only the contents of the file at `path`, or creates it. */
bool copy_receive_contents(struct copy_reader *reader, const char *path, struct error *error);

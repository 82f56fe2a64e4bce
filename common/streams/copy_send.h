/* Turns files and trees into records. */
#pragma once

#include "common/streams/copy_records.h"

/* Sends what `path` names as one entry, and flushes. `follow` is for a symbolic link at `path`
 * itself. What cannot be read in a folder is sent as COPY_LEFT_OUT, and is no failure here. */
bool copy_send(struct copy_writer *writer, const char *path, bool follow, struct error *error);

/* The same under another name, and through a link at `path`. */
bool copy_send_as(struct copy_writer *writer, const char *path, const char *name,
                  struct error *error);

/* Answers COPY_READ: sends the bytes of anything that can be read, through links. */
bool copy_send_contents(struct copy_writer *writer, const char *path, struct error *error);

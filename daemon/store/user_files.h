/* The user's files that a guest's memory depends on without an overlay between: disks written in
 * place, read-only disks, and their backing files. A guest caches what it has read of them, so a
 * checkpoint with memory may go on only over the same contents. */
#pragma once

#include <jansson.h>

#include "common/error.h"

/* Notes which files a machine has open, for each such disk that the record lacks. With `afresh`,
 * for all of them. */
bool record_note_user_files(json_t *record, bool afresh, struct error *error);

/* Once the guest no longer writes to them: notes their contents. A file that is out of reach, or
 * was replaced, is logged and stays noted as the very file that was open. */
void checkpoint_pin_user_files(json_t *checkpoint);

/* Pins again the files that changed when the worker closed them. Call it only right after the
 * worker has ended. */
void checkpoint_repin_user_files(json_t *checkpoint);

bool checkpoint_check_user_files(json_t *checkpoint, struct error *error);

enum file_use {
    FILE_UNDER_OVERLAY = 1 << 0, /* as --image, or frozen */
    FILE_READ = 1 << 1,          /* by a guest that is live, saved, or in a snapshot */
    FILE_WRITTEN = 1 << 2,       /* in place, by a guest that is live or saved */
};

typedef void file_use_visitor(void *context, const char *path, enum file_use use);

/* Visits every file of the user's that the VM depends on. `has_guest` says that it is live or
 * saved. */
void record_visit_user_files(json_t *record, bool has_guest, file_use_visitor *visit,
                             void *context);

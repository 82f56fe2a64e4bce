/* The files in a VM's folder that its record names: overlays, saved states and their memory. Once
 * frozen, a file is shared with forks by hard links, so the file system counts its owners and each
 * folder stays whole by itself. A set of names is a JSON object whose keys they are. */
#pragma once

#include <jansson.h>

#include "common/yield.h"
#include "host/files.h"

/* Files in an image's folder, and in the folder of a VM made from it. */
#define IMAGE_DISK "disk"
#define IMAGE_KERNEL "kernel"
#define IMAGE_INITRD "initrd"

/* Names that a VM has before any snapshot. */
#define LAYER_FIRST_OVERLAY "boot.qcow2"
#define LAYER_VARIABLES "uefi.vars"
#define LAYER_SEED "seed.iso"
#define LAYER_SAVED_STATE "saved.state"
#define LAYER_SAVED_MEMORY "saved.memory"

enum { LAYER_PIECE_MAX = 1 << 20 };

struct layer_name {
    char text[48];
};

/* A new random name, such as "layer-5f0c9a1be2d47733.qcow2". */
struct layer_name layer_name_new(const char *kind);

/* `stem` for 0, otherwise "STEM.INDEX". */
struct layer_name layer_name_numbered(const char *stem, unsigned index);

/* Whether a record may use this name for a layer. Such a file is deleted once the record no longer
 * names it. */
bool layer_name_is_valid(const char *name);

/* These return -1 on failure. */
uv_file layer_create(const char *folder, const char *name, struct error *error);
uv_file layer_open(const char *folder, const char *name, struct error *error);

/* Copies a file under a new name, which is returned as a string; or NULL. */
json_t *layer_copy(const char *from_folder, const char *name, const char *to_folder,
                   const char *kind, struct error *error);

bool layer_is_private(const char *folder, const char *name); /* no other folder has it */
uint64_t layer_space(const char *folder, const char *name);

void layers_add(json_t *set, const char *name); /* ignores NULL and "" */
void layers_add_all(json_t *set, json_t *names, size_t first);

bool layer_link(const char *from_folder, const char *to_folder, const char *name,
                struct error *error);
bool layers_link(const char *from_folder, const char *to_folder, json_t *set, struct error *error);

/* Deletes every layer that is not in the set. It goes on after a failure, and reports the last. */
bool layers_delete_unreferenced(const char *folder, json_t *kept, struct error *error);

/* Visits all that is not zero, in order, and ends with a piece of size 0 at the file's size. The
 * pieces depend on the contents alone, not on where the file has holes. */
typedef bool layer_visitor(void *context, uint64_t offset, const void *data, size_t size,
                           struct error *error);
bool layer_walk(uv_file file, const char *what, layer_visitor *visit, void *context,
                struct error *error);

/* As layer_checksum(), but of the first `*limit` bytes that are not in holes. What is left of the
 * limit afterwards is 0 if there may be more. */
json_t *layer_sample(uv_file file, const char *what, uint64_t *limit, struct error *error);

/* Reads a frozen file, which then counts as verified. Returns a string of 16 hexadecimal digits, or
 * NULL. */
json_t *layer_checksum(const char *folder, const char *name, yield_count *waiters,
                       struct error *error);

/* Fails unless the file is there and, if `checksum` is given, has it. */
bool layer_check(const char *folder, const char *name, json_t *checksum, yield_count *waiters,
                 struct error *error);

/* Memories saved into temporary files, without a machine around them. */
#pragma once

#include "vmm/memory/save.h"

enum { SAVED_MEMORY_FILES = 256 };

/* All the layers of a test, as a VM's folder has them. */
struct layer_files {
    uv_file files[SAVED_MEMORY_FILES];
    unsigned count;
};

uv_file layer_files_add(struct layer_files *layers);
void layer_files_close(struct layer_files *layers);

/* Starts a save into a new layer: a child of the state `parent` if there is `written`. */
void saved_memory_start(struct memory_save *save, const struct memory *memory,
                        struct layer_files *layers, uv_file parent, const struct page_set *written);

/* Takes the wanted pages, frees the save and returns its state file. */
uv_file saved_memory_finish(struct memory_save *save);

/* Restores and verifies. Close the memory whatever the outcome. */
bool saved_memory_open(struct memory *memory, uint64_t size, uv_file state,
                       const struct layer_files *layers, struct error *error);

/* Fails the test unless the state restores to these bytes. */
void saved_memory_expect(uv_file state, const struct layer_files *layers, const uint8_t *bytes,
                         uint64_t size);

/* A table from the files that a copy has met to numbers. A zeroed one is empty. */
#pragma once

#include "host/tree.h"

struct copy_ids {
    struct copy_id_slot *slots;
    size_t count, room;
};

uint32_t copy_ids_find(const struct copy_ids *ids, struct tree_id id);       /* 0 if it is absent */
bool copy_ids_add(struct copy_ids *ids, struct tree_id id, uint32_t number); /* false: no memory */
void copy_ids_free(struct copy_ids *ids);

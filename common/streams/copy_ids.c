#include "common/streams/copy_ids.h"

#include <stdlib.h>

struct copy_id_slot {
    struct tree_id id;
    uint32_t number;
};

/* The id's slot, or the free one where it belongs. */
static struct copy_id_slot *slot_of(const struct copy_ids *ids, struct tree_id id)
{
    for (uint64_t at = (id.inode ^ id.device << 40) * 0x9e3779b97f4a7c15 >> 32;; at++) {
        struct copy_id_slot *slot = &ids->slots[at & (ids->room - 1)];
        if (!slot->number || (slot->id.inode == id.inode && slot->id.device == id.device))
            return slot;
    }
}

uint32_t copy_ids_find(const struct copy_ids *ids, struct tree_id id)
{
    return ids->count ? slot_of(ids, id)->number : 0;
}

static bool ids_grow(struct copy_ids *ids)
{
    struct copy_ids larger = {.count = ids->count, .room = ids->room ? 2 * ids->room : 64};
    larger.slots = calloc(larger.room, sizeof *larger.slots);
    if (!larger.slots)
        return false;
    for (size_t i = 0; i < ids->room; i++)
        if (ids->slots[i].number)
            *slot_of(&larger, ids->slots[i].id) = ids->slots[i];
    free(ids->slots);
    *ids = larger;
    return true;
}

bool copy_ids_add(struct copy_ids *ids, struct tree_id id, uint32_t number)
{
    if (!id.inode) /* some network file systems report inode 0 for every file */
        return true;
    if (2 * ids->count >= ids->room && !ids_grow(ids))
        return false;
    *slot_of(ids, id) = (struct copy_id_slot){id, number};
    ids->count++;
    return true;
}

void copy_ids_free(struct copy_ids *ids)
{
    free(ids->slots);
}

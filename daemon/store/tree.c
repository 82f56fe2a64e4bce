#include "daemon/store/tree.h"

#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/service/json_file.h"
#include "daemon/store/drives.h"
#include "daemon/store/record.h"
#include "daemon/store/states.h"

json_t *tree_find(json_t *record, const char *name)
{
    json_t *snapshot;
    for (size_t i = 1; (snapshot = record_checkpoint(record, i)); i++)
        if (!strcmp(text_member(snapshot, "name", ""), name))
            break;
    return snapshot;
}

static json_t *parent_of(json_t *record, json_t *snapshot)
{
    return tree_find(record, text_member(snapshot, "parent", ""));
}

void tree_set_current(json_t *record, const char *name)
{
    json_object_set_new(record, "snapshot", json_string(name));
}

void tree_add(json_t *record, const char *name, json_t *checkpoint, json_t *settings)
{
    json_t *snapshot =
        json_pack("{ss sO* sI}", "name", name, "parent", json_object_get(record, "snapshot"),
                  "created", (json_int_t)wall_clock_now());
    json_object_update_new(snapshot, checkpoint_copy(checkpoint));
    json_object_set_new(snapshot, "settings", settings);
    json_array_append_new(member_array(record, "snapshots"), snapshot);
    tree_set_current(record, name);
}

/* If the holder's `key` names the removed snapshot, makes it name that one's parent. */
static void reparent(json_t *holder, const char *key, json_t *removed)
{
    json_t *parent = json_object_get(removed, "parent");
    if (!json_equal(json_object_get(holder, key), json_object_get(removed, "name")))
        return;
    if (parent)
        json_object_set(holder, key, parent);
    else
        json_object_del(holder, key);
}

void tree_remove(json_t *record, const char *name)
{
    json_t *snapshots = json_object_get(record, "snapshots");
    json_t *removed = json_incref(tree_find(record, name)), *state = checkpoint_state(removed);
    for (size_t i = json_array_size(snapshots); i-- > 0;) {
        if (json_array_get(snapshots, i) == removed)
            json_array_remove(snapshots, i);
        else
            reparent(json_array_get(snapshots, i), "parent", removed);
    }
    reparent(record, "snapshot", removed);
    if (state) {
        /* A running machine needs a state only to build the next one on, and any ancestor will do.
         */
        if (record_phase(record) == PHASE_STARTED &&
            !strcmp(state_file(checkpoint_state(record)), state_file(state)))
            member_copy(record, parent_of(record, removed), "state");
        layers_add_all(member_object(record, "loose"), state_layers(state), 0);
    }
    json_decref(removed);
}

void tree_clear(json_t *record)
{
    static const char *const keys[] = {"snapshots", "snapshot", "state", "loose", "files"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        json_object_del(record, keys[i]);
    const char *drive;
    json_t *names;
    void *next;
    json_object_foreach_safe (checkpoint_chains(record), next, drive, names) {
        if (!record_owns_file(record, drive))
            json_object_del(checkpoint_chains(record), drive);
    }
}

/* The space of the files that the snapshot has and its parent lacks. */
static uint64_t snapshot_size(json_t *record, const char *folder, json_t *snapshot)
{
    json_t *own = json_object(), *inherited = json_object(), *value;
    checkpoint_files(snapshot, own);
    checkpoint_files(parent_of(record, snapshot), inherited);
    uint64_t size = 0;
    const char *name;
    json_object_foreach (own, name, value) {
        if (!json_object_get(inherited, name))
            size += layer_space(folder, name);
    }
    json_decref(inherited);
    json_decref(own);
    return size;
}

json_t *tree_describe(json_t *record, const char *folder, json_t *snapshot)
{
    json_t *name = json_object_get(snapshot, "name"), *state = checkpoint_state(snapshot);
    int64_t pause_us = member_number(state, "pause_us");
    return json_pack("{sO sO* so* sb sb sI so*}", "name", name, "parent",
                     json_object_get(snapshot, "parent"), "created",
                     time_text(json_object_get(snapshot, "created")), "has_memory", state != NULL,
                     "current", json_equal(name, json_object_get(record, "snapshot")), "size",
                     (json_int_t)snapshot_size(record, folder, snapshot), "pause_ms",
                     pause_us ? json_real((double)pause_us / 1000) : NULL);
}

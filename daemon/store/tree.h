/* The tree of snapshots in a record. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

enum { SNAPSHOT_LIMIT = 1000 };

json_t *tree_find(json_t *record, const char *name); /* or NULL */

/* Adds a checkpoint as a child of the snapshot that the current state descends from. The current
 * state then descends from the new one. Consumes `settings`, which are those that it keeps. */
void tree_add(json_t *record, const char *name, json_t *checkpoint, json_t *settings);

void tree_set_current(json_t *record, const char *name);

/* Hands a snapshot's children to its parent, and lists its memory layers as unreferenced. */
void tree_remove(json_t *record, const char *name);

/* For a removal: drops every snapshot, the saved state, and the overlays of drives that the VM
 * does not own. */
void tree_clear(json_t *record);

/* What users are shown of a snapshot. */
json_t *tree_describe(json_t *record, const char *folder, json_t *snapshot);

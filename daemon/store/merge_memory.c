#include "daemon/store/merge_memory.h"

#include <stdlib.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/store/checkpoint.h"
#include "daemon/store/states.h"
#include "daemon/store/verified.h"

/* A layer is rewritten once an eighth of it is dead. */
enum { DEAD_PART = 8, HEADER_SIZE = 64 << 10 };

static bool state_needs_any(json_t *state, json_t *set)
{
    json_t *memory = state_layers(state);
    for (size_t i = 0; i < json_array_size(memory); i++)
        if (json_object_get(set, item_text(memory, i)))
            return true;
    return false;
}

/* For each unreferenced layer that a state still needs, puts its dead bytes in `dead`: the fewest
 * that any state leaves unused. That is exact on a line of snapshots, as a descendant uses no more
 * of a layer than its ancestor does. */
static bool dead_measure(json_t *record, const char *folder, json_t *unreferenced, json_t *dead,
                         struct error *error)
{
    json_t *checkpoint;
    for (size_t c = 0; (checkpoint = record_checkpoint(record, c)); c++) {
        json_t *state = checkpoint_state(checkpoint);
        if (!state_needs_any(state, unreferenced))
            continue;
        struct saved_description description;
        json_t *names =
            state_find_layers(folder, state_file(state), state_layers(state), &description, error);
        if (!names)
            return false;
        for (size_t i = 0; i < json_array_size(names); i++) {
            const char *name = item_text(names, i);
            const struct saved_layer *layer = &description.layers[i];
            int64_t unused = (int64_t)layer->size - (int64_t)layer->used - HEADER_SIZE;
            if (unused < (int64_t)layer->size / DEAD_PART)
                unused = 0;
            if (json_object_get(unreferenced, name) &&
                (!json_object_get(dead, name) || unused < member_number(dead, name)))
                json_object_set_new(dead, name, json_integer(unused));
        }
        json_decref(names);
    }
    return true;
}

/* `renamed` maps each state file that needs one of the layers to its successor. */
static bool files_merge(const char *folder, json_t *chosen, json_t *renamed, const char *merged,
                        struct error *error)
{
    struct host_files layers = {0};
    struct saved_rewrite *states = calloc(json_object_size(renamed), sizeof *states);
    if (!states)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    unsigned count = 0;
    uv_file target = layer_create(folder, merged, error);
    bool ok = target >= 0;
    for (void *at = json_object_iter(chosen); ok && at; at = json_object_iter_next(chosen, at)) {
        layers.files[layers.count] = layer_open(folder, json_object_iter_key(at), error);
        ok = layers.files[layers.count] >= 0;
        layers.count += ok;
    }
    for (void *at = json_object_iter(renamed); ok && at; at = json_object_iter_next(renamed, at)) {
        struct saved_rewrite *state = &states[count++];
        const char *successor = json_string_value(json_object_iter_value(at));
        state->from = layer_open(folder, json_object_iter_key(at), error);
        state->to = state->from < 0 ? -1 : layer_create(folder, successor, error);
        ok = state->to >= 0;
    }
    ok = ok && saved_merge(layers.files, layers.count, states, count, target, error);
    while (count-- > 0) {
        file_close(states[count].from);
        file_close(states[count].to);
    }
    free(states);
    file_close(target);
    host_files_close(&layers);
    return ok;
}

static bool state_follow(const char *folder, json_t *state, const char *successor,
                         const char *merged, struct error *error)
{
    struct saved_description description;
    json_t *memory = state_layers(state);
    json_array_append_new(memory, json_string(merged));
    json_object_set_new(state, "file", json_string(successor));
    json_t *needed = state_find_layers(folder, successor, memory, &description, error);
    if (!needed)
        return false;
    json_object_set_new(state, "memory", needed);
    return true;
}

static bool layers_merge(json_t *draft, const char *folder, json_t *chosen, struct error *error)
{
    json_t *renamed = json_object(), *checkpoint;
    for (size_t c = 0; (checkpoint = record_checkpoint(draft, c)); c++) {
        json_t *state = checkpoint_state(checkpoint);
        if (state_needs_any(state, chosen))
            json_object_set_new(renamed, state_file(state),
                                json_string(layer_name_new("state").text));
    }
    struct layer_name merged = layer_name_new("memory");
    bool ok = files_merge(folder, chosen, renamed, merged.text, error);
    if (ok)
        verified_add(path_join(folder, merged.text).text);
    for (size_t c = 0; ok && (checkpoint = record_checkpoint(draft, c)); c++) {
        json_t *state = checkpoint_state(checkpoint);
        const char *successor = text_member(renamed, state_file(state), NULL);
        ok = !successor || state_follow(folder, state, successor, merged.text, error);
    }
    json_decref(renamed);
    return ok;
}

bool record_has_unreferenced_memory(json_t *record)
{
    return json_object_get(record, "loose");
}

bool record_merge_memory(json_t *draft, const char *folder, struct error *error)
{
    json_t *dead = json_object(), *chosen = json_object(), *bytes;
    bool ok = dead_measure(draft, folder, json_object_get(draft, "loose"), dead, error);
    json_object_del(draft, "loose");
    const char *name;
    json_object_foreach (dead, name, bytes) {
        if (json_integer_value(bytes) == 0)
            continue;
        /* Copying a layer that a fork also has would free nothing, so that one stays listed. */
        bool is_due =
            layer_is_private(folder, name) && json_object_size(chosen) < MACHINE_MAX_MEMORY_LAYERS;
        layers_add(is_due ? chosen : member_object(draft, "loose"), name);
    }
    if (ok && json_object_size(chosen))
        ok = layers_merge(draft, folder, chosen, error);
    json_decref(chosen);
    json_decref(dead);
    return ok;
}

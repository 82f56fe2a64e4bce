/* Frees the pages that only removed snapshots used. The record lists those snapshots' memory layers
 * as loose. Where enough of one is dead, the rest is copied into a new layer, and each state that
 * needs it is written anew; the record then changes over to all of them at once. */
#include <stdlib.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/snapshots/internal.h"

/* Less than this part of a layer is not worth copying the rest for. */
enum { DEAD_PART = 8, HEADER_SIZE = 64 << 10 };

static bool state_needs_any(json_t *state, json_t *set)
{
    json_t *memory = json_object_get(state, "memory");
    for (size_t i = 0; i < json_array_size(memory); i++)
        if (json_object_get(set, item_text(memory, i)))
            return true;
    return false;
}

/* For each loose layer that is in use and private, the fewest bytes that a state has no use for. A
 * descendant uses no more of a layer than its ancestor, so on a line of them that is exact. */
static bool dead_measure(struct vm *vm, json_t *loose, json_t *dead, struct error *error)
{
    json_t *checkpoint;
    for (size_t m = 0; (checkpoint = record_checkpoint(vm->record, m)); m++) {
        json_t *state = json_object_get(checkpoint, "state");
        if (!state_needs_any(state, loose))
            continue;
        struct saved_description description;
        json_t *names = state_find_layers(vm->folder.text, text_member(state, "file", ""),
                                          json_object_get(state, "memory"), &description, error);
        if (!names)
            return false;
        for (size_t i = 0; i < json_array_size(names); i++) {
            const char *name = item_text(names, i);
            const struct saved_layer *layer = &description.layers[i];
            int64_t unused = (int64_t)layer->size - (int64_t)layer->used - HEADER_SIZE;
            if (unused < (int64_t)layer->size / DEAD_PART)
                unused = 0;
            if (json_object_get(loose, name) &&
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
    json_t *memory = json_object_get(state, "memory");
    json_array_append_new(memory, json_string(merged));
    json_object_set_new(state, "file", json_string(successor));
    return !json_object_set_new(state, "memory",
                                state_find_layers(folder, successor, memory, &description, error));
}

static bool layers_merge(json_t *draft, const char *folder, json_t *chosen, struct error *error)
{
    json_t *renamed = json_object(), *checkpoint;
    for (size_t m = 0; (checkpoint = record_checkpoint(draft, m)); m++) {
        json_t *state = json_object_get(checkpoint, "state");
        if (state_needs_any(state, chosen))
            json_object_set_new(renamed, text_member(state, "file", ""),
                                json_string(layer_name_new("state").text));
    }
    struct layer_name merged = layer_name_new("memory");
    bool ok = files_merge(folder, chosen, renamed, merged.text, error);
    for (size_t m = 0; ok && (checkpoint = record_checkpoint(draft, m)); m++) {
        json_t *state = json_object_get(checkpoint, "state");
        const char *successor = text_member(renamed, text_member(state, "file", ""), NULL);
        ok = !successor || state_follow(folder, state, successor, merged.text, error);
    }
    json_decref(renamed);
    return ok;
}

bool vm_merge_memory(struct vm *vm, struct error *error)
{
    json_t *loose = json_object_get(vm->record, "loose");
    if (!loose)
        return true;
    json_t *dead = json_object(), *chosen = json_object(), *draft = json_deep_copy(vm->record);
    json_object_del(draft, "loose");
    bool ok = dead_measure(vm, loose, dead, error);
    for (void *at = json_object_iter(dead); at; at = json_object_iter_next(dead, at)) {
        const char *name = json_object_iter_key(at);
        if (json_integer_value(json_object_iter_value(at)) == 0)
            continue;
        /* One that a fork has too would only be there twice, so it waits. */
        bool is_due = layer_is_private(vm->folder.text, name) &&
                      json_object_size(chosen) < MACHINE_MAX_MEMORY_LAYERS;
        layers_add(is_due ? chosen : member_object(draft, "loose"), name);
    }
    ok = ok && (!json_object_size(chosen) || layers_merge(draft, vm->folder.text, chosen, error)) &&
         (json_equal(draft, vm->record) || vm_store(vm, draft, error));
    json_decref(draft);
    json_decref(chosen);
    json_decref(dead);
    return ok;
}

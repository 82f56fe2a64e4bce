#include "daemon/store/states.h"

#include "common/members.h"
#include "common/text.h"
#include "daemon/store/layers.h"
#include "daemon/store/verified.h"
#include "host/descriptor.h"

const char *state_file(json_t *state)
{
    return text_member(state, "file", "");
}

json_t *state_layers(json_t *state)
{
    return json_object_get(state, "memory");
}

bool state_open(const char *folder, json_t *state, struct machine_saved *saved,
                struct host_files *files, struct error *error)
{
    json_t *memory = state_layers(state);
    if (!state || json_array_size(memory) > MACHINE_MAX_MEMORY_LAYERS)
        return error_set(error, ERR_DAMAGED_RECORD, "the record does not name a saved state");
    saved->new_generation = member_is_on(state, "is_copy");
    saved->state = layer_open(folder, state_file(state), error);
    if (saved->state < 0)
        return false;
    files->files[files->count++] = saved->state;
    while (saved->layer_count < json_array_size(memory)) {
        uv_file layer = layer_open(folder, item_text(memory, saved->layer_count), error);
        if (layer < 0)
            return false;
        saved->layers[saved->layer_count++] = files->files[files->count++] = layer;
    }
    return true;
}

bool state_describe(const char *folder, const char *file, struct saved_description *description,
                    struct error *error)
{
    uv_file state = layer_open(folder, file, error);
    bool ok = state >= 0 && saved_describe(state, description, error);
    file_close(state);
    return ok;
}

/* For each layer's id, its name and size. Files that are missing or damaged are left out. */
static json_t *layers_index(const char *folder, json_t *names, struct error *error)
{
    json_t *index = json_object();
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = item_text(names, i);
        char id[SAVED_ID_TEXT];
        uint64_t size;
        uv_file file = layer_open(folder, name, error);
        if (file < 0 && error->code != ERR_FILE_NOT_FOUND) {
            json_decref(index);
            return NULL;
        }
        if (file >= 0 && saved_layer_id(file, id, error) &&
            descriptor_size(file, &size, name, error))
            json_object_set_new(index, id,
                                json_pack("{ss sI}", "name", name, "size", (json_int_t)size));
        file_close(file);
    }
    return index;
}

json_t *state_find_layers(const char *folder, const char *file, json_t *candidates,
                          struct saved_description *description, struct error *error)
{
    if (!state_describe(folder, file, description, error))
        return NULL;
    json_t *index = layers_index(folder, candidates, error);
    if (!index)
        return NULL;
    json_t *names = json_array();
    for (unsigned i = 0; names && i < description->layer_count; i++) {
        json_t *found = json_object_get(index, description->layers[i].id);
        if (found && (uint64_t)member_number(found, "size") >= description->layers[i].size) {
            json_array_append(names, json_object_get(found, "name"));
            continue;
        }
        error_set(error, found ? ERR_STATE_TRUNCATED : ERR_STATE_DAMAGED,
                  "a file of the saved memory is %s", found ? "truncated" : "missing or damaged");
        json_decref(names);
        names = NULL;
    }
    json_decref(index);
    return names;
}

bool state_check_files(const char *folder, json_t *state, struct error *error)
{
    struct saved_description description;
    json_t *names =
        state_find_layers(folder, state_file(state), state_layers(state), &description, error);
    json_decref(names);
    return names != NULL;
}

json_t *state_create(const char *folder, const char *file, const char *memory, json_t *parent,
                     int64_t pause_us, struct error *error)
{
    struct saved_description description;
    json_t *candidates = json_pack("[s]", memory);
    json_array_extend(candidates, state_layers(parent));
    json_t *layers = state_find_layers(folder, file, candidates, &description, error);
    json_decref(candidates);
    if (!layers)
        return NULL;
    verified_add(path_join(folder, memory).text);
    return json_pack("{ss so sI}", "file", file, "memory", layers, "pause_us",
                     (json_int_t)pause_us);
}

bool state_check_layer(const char *folder, json_t *state, const char *name, struct error *error)
{
    struct path path = path_join(folder, name);
    uv_file file = layer_open(folder, state_file(state), error);
    uv_file layer = file < 0 ? -1 : layer_open(folder, name, error);
    bool is_intact = false;
    if (layer >= 0) {
        verified_begin(path.text);
        is_intact = saved_verify_layer(file, layer, error);
        verified_end(path.text, is_intact);
    }
    file_close(layer);
    file_close(file);
    return is_intact;
}

bool state_check_changed_layers(const char *folder, json_t *state, struct error *error)
{
    json_t *names = state_layers(state);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = item_text(names, i);
        if (!verified_has(path_join(folder, name).text) &&
            !state_check_layer(folder, state, name, error))
            return false;
    }
    return true;
}

void state_distrust(const char *folder, json_t *state)
{
    json_t *names = state_layers(state);
    for (size_t i = 0; i < json_array_size(names); i++)
        verified_forget(path_join(folder, item_text(names, i)).text);
}

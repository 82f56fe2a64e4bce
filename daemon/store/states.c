#include "daemon/store/states.h"

#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/store/checkpoint.h"
#include "daemon/vm/internal.h"
#include "host/descriptor.h"
#include "vmm/worker/worker.h"

bool state_open(const char *folder, json_t *state, struct machine_saved *saved,
                struct host_files *files, struct error *error)
{
    json_t *memory = json_object_get(state, "memory");
    if (!state || json_array_size(memory) > MACHINE_MAX_MEMORY_LAYERS)
        return error_set(error, ERR_DAMAGED_RECORD, "the record does not name a saved state");
    saved->new_generation = member_is_on(state, "is_copy");
    saved->state = layer_open(folder, text_member(state, "file", ""), error);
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

/* For each layer's id, its name and size. Files that are no layers are left out. */
static json_t *layers_index(const char *folder, json_t *names)
{
    json_t *index = json_object();
    for (size_t i = 0; i < json_array_size(names); i++) {
        struct error ignored;
        char id[SAVED_ID_TEXT];
        uint64_t size;
        uv_file file = layer_open(folder, item_text(names, i), &ignored);
        if (file >= 0 && saved_layer_id(file, id, &ignored) &&
            descriptor_size(file, &size, "", &ignored))
            json_object_set_new(
                index, id,
                json_pack("{ss sI}", "name", item_text(names, i), "size", (json_int_t)size));
        file_close(file);
    }
    return index;
}

json_t *state_find_layers(const char *folder, const char *file, json_t *candidates,
                          struct saved_description *description, struct error *error)
{
    if (!state_describe(folder, file, description, error))
        return NULL;
    json_t *index = layers_index(folder, candidates), *names = json_array();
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
    json_t *names = state_find_layers(folder, text_member(state, "file", ""),
                                      json_object_get(state, "memory"), &description, error);
    json_decref(names);
    return names != NULL;
}

/* Not if it is unfit, or if most of its layers is dead and no snapshot keeps them anyway. */
static bool is_worth_building_on(struct vm *vm, json_t *state)
{
    struct saved_description description;
    json_t *names =
        state_find_layers(vm->folder.text, text_member(state, "file", ""),
                          json_object_get(state, "memory"), &description, &(struct error){0});
    uint64_t size = 0, used = 0;
    for (unsigned i = 0; names && i < description.layer_count; i++) {
        size += description.layers[i].size;
        used += description.layers[i].used;
    }
    json_decref(names);
    return names && (record_checkpoint(vm->record, 1) || size <= 2 * used);
}

static struct layer_name saved_name(struct vm *vm, const char *stem)
{
    unsigned index = 0;
    while (file_exists(vm_path(vm, layer_name_numbered(stem, index).text).text))
        index++;
    return layer_name_numbered(stem, index);
}

static bool worker_write(struct vm *vm, const struct machine_snapshot *request,
                         json_int_t *pause_us, struct error *error)
{
    json_t *status = worker_snapshot(vm->socket.text, request, error);
    *pause_us = member_number(status, "pause_us");
    return supervisor_catch_up(vm, status);
}

json_t *vm_write_state(struct vm *vm, struct machine_snapshot *request, struct error *error)
{
    const char *folder = vm->folder.text;
    json_t *parent = json_object_get(vm->record, "state");
    struct layer_name file =
        request->suspend ? saved_name(vm, LAYER_SAVED_STATE) : layer_name_new("state");
    struct layer_name memory =
        request->suspend ? saved_name(vm, LAYER_SAVED_MEMORY) : layer_name_new("memory");
    if (parent && is_worth_building_on(vm, parent))
        request->parent = layer_open(folder, text_member(parent, "file", ""), error);
    request->state = layer_create(folder, file.text, error);
    request->memory = request->state < 0 ? -1 : layer_create(folder, memory.text, error);
    json_int_t pause_us = 0;
    bool ok = request->memory >= 0 && worker_write(vm, request, &pause_us, error);
    file_close(request->parent);
    file_close(request->state);
    file_close(request->memory);

    json_t *candidates = json_pack("[s]", memory.text);
    json_array_extend(candidates, json_object_get(parent, "memory"));
    struct saved_description description;
    json_t *layers =
        ok ? state_find_layers(folder, file.text, candidates, &description, error) : NULL;
    json_decref(candidates);
    return layers
               ? json_pack("{ss so sI}", "file", file.text, "memory", layers, "pause_us", pause_us)
               : NULL;
}

#include "vmm/saved.h"

#include <stdio.h>

#include "vmm/memory/layer.h"
#include "vmm/state_file.h"

static void id_print(struct memory_id id, char text[SAVED_ID_TEXT])
{
    for (size_t i = 0; i < sizeof id.bytes; i++)
        snprintf(text + 2 * i, 3, "%02x", id.bytes[i]);
}

bool saved_describe(uv_file state, struct saved_description *description, struct error *error)
{
    struct memory_table table = {0};
    bool loaded = state_file_load_table(state, MACHINE_MAX_MEMORY, &table, NULL, NULL, error);
    if (loaded) {
        uint64_t used[MACHINE_MAX_MEMORY_LAYERS];
        memory_table_count_use(&table, used);
        description->layer_count = table.layer_count;
        for (uint32_t i = 0; i < table.layer_count; i++) {
            struct saved_layer *layer = &description->layers[i];
            id_print(table.layers[i].id, layer->id);
            layer->size = table.layers[i].size;
            layer->used = used[i] * HOST_PAGE_SIZE;
        }
    }
    memory_table_free(&table);
    return loaded;
}

bool saved_layer_id(uv_file layer, char id[SAVED_ID_TEXT], struct error *error)
{
    struct memory_id found;
    if (!memory_layer_read_id(layer, &found, error))
        return false;
    id_print(found, id);
    return true;
}

static bool layer_verify(const struct memory_table *table, uv_file file, struct error *error)
{
    const _Atomic bool never = false;
    struct memory_id id;
    if (!memory_layer_read_id(file, &id, error))
        return false;
    int index = memory_table_find_layer(table, id);
    const struct memory_layer *layer = &table->layers[index < 0 ? 0 : index];
    return memory_layer_find(layer, &file, 1, &file, error) &&
           memory_layer_verify(layer, file, &never, error);
}

bool saved_verify_layer(uv_file state, uv_file layer, struct error *error)
{
    struct memory_table table = {0};
    bool intact = state_file_load_table(state, MACHINE_MAX_MEMORY, &table, NULL, NULL, error) &&
                  layer_verify(&table, layer, error);
    memory_table_free(&table);
    return intact;
}

/* GET /v1/vms, with its filters. */
#include <string.h>

#include "api/handlers.h"

enum { FILTER_LIMIT = 16, LABEL_FILTER_SIZE = 512 };

const struct field vm_list_query[] = {
    {"label", FIELD_TEXT, .min = 1, .max = LABEL_FILTER_SIZE, .list = FILTER_LIMIT},
    {"state", FIELD_CHOICE, .list = FILTER_LIMIT,
     .choices = "stopped, starting, running, paused, saving, saved, removing, broken"},
    {0},
};

/* A filter is KEY=VALUE, or KEY for any value. */
static bool has_labels(json_t *vm, json_t *filters)
{
    for (size_t i = 0; i < json_array_size(filters); i++) {
        const char *filter = json_string_value(json_array_get(filters, i));
        size_t length = strcspn(filter, "=");
        const char *value =
            json_string_value(json_object_getn(json_object_get(vm, "labels"), filter, length));
        if (!value || (filter[length] && strcmp(value, filter + length + 1) != 0))
            return false;
    }
    return true;
}

static bool has_a_state(json_t *vm, json_t *states)
{
    for (size_t i = 0; i < json_array_size(states); i++) {
        if (json_equal(json_object_get(vm, "state"), json_array_get(states, i)))
            return true;
    }
    return !json_array_size(states);
}

static char *append(char *end, const char *text, size_t size)
{
    return (char *)memcpy(end, text, size) + size;
}

/* One VM to a line. */
bool handle_vm_list(struct request *request, struct error *error)
{
    static const char head[] = "{\"vms\": [", tail[] = "\n]}\n";
    json_t *entries = vms_list(request->service);
    json_t *labels = json_object_get(request->query, "label");
    json_t *states = json_object_get(request->query, "state");
    size_t size = sizeof head + sizeof tail, count = 0;
    for (size_t i = 0; i < json_array_size(entries); i++)
        size += json_string_length(json_array_get(json_array_get(entries, i), VM_ENTRY_TEXT)) + 2;
    char *reply = reply_allocate(request, size, error);
    char *end = reply ? append(reply, head, strlen(head)) : NULL;
    for (size_t i = 0; reply && i < json_array_size(entries); i++) {
        json_t *vm = json_array_get(json_array_get(entries, i), VM_ENTRY_DESCRIPTION);
        json_t *text = json_array_get(json_array_get(entries, i), VM_ENTRY_TEXT);
        if (has_labels(vm, labels) && has_a_state(vm, states)) {
            end = count++ ? append(end, ",\n", 2) : append(end, "\n", 1);
            end = append(end, json_string_value(text), json_string_length(text));
        }
    }
    json_decref(entries);
    if (!reply)
        return false;
    end = append(end, tail, strlen(tail));
    return reply_bytes(request, TYPE_JSON, reply, (size_t)(end - reply));
}

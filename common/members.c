#include "common/members.h"

int64_t member_number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

bool member_is_on(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

json_t *member_object(json_t *object, const char *key)
{
    if (!json_is_object(json_object_get(object, key)))
        json_object_set_new(object, key, json_object());
    return json_object_get(object, key);
}

json_t *member_array(json_t *object, const char *key)
{
    if (!json_is_array(json_object_get(object, key)))
        json_object_set_new(object, key, json_array());
    return json_object_get(object, key);
}

void member_copy(json_t *to, json_t *from, const char *key)
{
    if (json_object_get(from, key))
        json_object_set_new(to, key, json_deep_copy(json_object_get(from, key)));
    else
        json_object_del(to, key);
}

const char *item_text(json_t *array, size_t index)
{
    const char *text = json_string_value(json_array_get(array, index));
    return text ? text : "";
}

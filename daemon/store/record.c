#include "daemon/store/record.h"

#include "common/text.h"
#include "daemon/store/layers.h"

const char *record_id(json_t *record)
{
    return text_member(record, "id", "");
}

json_t *record_settings(json_t *record)
{
    return json_object_get(record, "settings");
}

bool record_needs_identity(json_t *record)
{
    return json_object_get(record, "identity");
}

json_t *base_of_image(const char *folder, const char *format, json_t *append, json_t *checksums)
{
    return json_pack("{s[{ss ss}] sb sb sO* sO*}", "layers", "file", IMAGE_DISK, "format", format,
                     "kernel", file_exists(path_join(folder, IMAGE_KERNEL).text), "initrd",
                     file_exists(path_join(folder, IMAGE_INITRD).text), "append", append,
                     "checksums", checksums);
}

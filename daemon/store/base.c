#include "daemon/store/base.h"

#include "common/members.h"
#include "common/text.h"
#include "daemon/store/drives.h"
#include "daemon/store/identity.h"
#include "daemon/store/record.h"

json_t *base_of_image(const char *folder, const char *format, json_t *append, json_t *checksums)
{
    return json_pack("{s[{ss ss}] sb sb sO* sO*}", "layers", "file", IMAGE_DISK, "format", format,
                     "kernel", file_exists(path_join(folder, IMAGE_KERNEL).text), "initrd",
                     file_exists(path_join(folder, IMAGE_INITRD).text), "append", append,
                     "checksums", checksums);
}

json_t *base_of_chain(const struct chain *chain, struct error *error)
{
    for (unsigned i = 0; i < chain->count; i++)
        if (!identity_pin(json_array_get(chain->identities, i), error))
            return NULL;
    return json_pack("{sO}", "layers", chain->identities);
}

void record_set_base(json_t *record, json_t *base)
{
    member_copy(record, base, "checksums");
    json_object_del(base, "checksums");
    json_object_set(record, "base", base);
    if (record_has_boot_disk(record))
        json_object_set_new(record, "overlays",
                            json_pack("{s[s]}", DRIVE_BOOT, LAYER_FIRST_OVERLAY));
}

json_t *record_base(json_t *record)
{
    return json_object_get(record, "base");
}

bool record_has_boot_disk(json_t *record)
{
    return drive_base(record, DRIVE_BOOT);
}

bool record_has_image_kernel(json_t *record)
{
    return member_is_on(record_base(record), "kernel");
}

/* The file that a setting names, or the VM's own copy of it if it came with an import. */
static struct path setting_resolve(json_t *record, const char *folder, const char *setting)
{
    const char *path = text_member(record_settings(record), setting, "");
    const char *copy = drive_base_file(record, path);
    return *copy && !path_is_absolute(copy) ? path_join(folder, copy) : path_of(path);
}

/* The user's kernel replaces the image's, and its initrd with it. */
bool record_direct_boot(json_t *record, const char *folder, struct direct_boot *boot)
{
    json_t *settings = record_settings(record), *base = record_base(record);
    boot->kernel = setting_resolve(record, folder, "kernel");
    boot->initrd = setting_resolve(record, folder, "initrd");
    boot->append = text_member(settings, "append", text_member(base, "append", ""));
    if (!*boot->kernel.text && record_has_image_kernel(record)) {
        boot->kernel = path_join(folder, IMAGE_KERNEL);
        if (!*boot->initrd.text && member_is_on(base, "initrd"))
            boot->initrd = path_join(folder, IMAGE_INITRD);
    }
    return *boot->kernel.text && !json_object_get(settings, "firmware");
}

#include "daemon/store/folders.h"

#include <stdio.h>

#include "daemon/store/verified.h"

static bool entry_remove(void *context, const char *folder, const char *name, struct error *error)
{
    (void)context;
    return verified_remove(path_join(folder, name).text, error);
}

static bool scratch_remove(const char *folder, struct error *error)
{
    return folder_visit(folder, entry_remove, NULL, error) && file_remove(folder, error);
}

void store_discard_scratch(const char *folder)
{
    struct error error;
    if (!scratch_remove(folder, &error))
        error_log(&error, "cannot delete a scratch folder");
}

bool store_discard(struct service *service, const char *folder, struct error *error)
{
    /* No new folder is made for this, so that it works on a full disk. */
    char name[64];
    snprintf(name, sizeof name, "scratch/removed-%llx", (unsigned long long)uv_hrtime());
    struct path discarded = path_join(service->folder.text, name);
    if (!file_rename(folder, discarded.text, error))
        return false;
    /* A standalone run logs to its user, and what it leaves is swept up. */
    struct error left;
    if (!scratch_remove(discarded.text, &left) && !service->is_standalone)
        error_log(&left, "cannot delete a scratch folder");
    return true;
}

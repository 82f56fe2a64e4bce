#include "host/state_folder.h"

#include <stdlib.h>
#include <string.h>

enum { ROOM_FOR_OWN_NAMES = 256 };

bool host_state_folder(struct path *folder, struct error *error)
{
    const char *chosen = getenv("BERTH_STATE");
    const char *base = getenv("XDG_STATE_HOME");
    struct path home;
    size_t size = sizeof home.text;
    if (chosen && *chosen)
        *folder = path_absolute(chosen);
    else if (base && path_is_absolute(base))
        *folder = path_join(base, "berth");
    else if (uv_os_homedir(home.text, &size) == 0)
        *folder = path_join(home.text, ".local/state/berth");
    else
        return error_set(error, ERR_NO_STATE_FOLDER, "this user has no home; set BERTH_STATE");
    if (!*folder->text || strlen(folder->text) > PATH_LIMIT - ROOM_FOR_OWN_NAMES)
        return error_set(error, ERR_NO_STATE_FOLDER,
                         "the state folder's path is too long; set BERTH_STATE to a shorter one");
    return true;
}

bool host_state_folder_create(const char *folder, struct error *error)
{
    return folder_create(folder, error);
}

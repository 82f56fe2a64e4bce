#include "host/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/linux/folder_call.h"

uv_file host_folder_open(const char *path, struct error *error)
{
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        error_set(error, ERR_FILE_UNAVAILABLE, "cannot open the folder %s: %s", path,
                  strerror(errno));
    return folder;
}

int host_file_stat(uv_file file, uv_stat_t *status)
{
    uv_fs_t request;
    int result = uv_fs_fstat(NULL, &request, file, NULL);
    *status = request.statbuf;
    return result;
}

static int place_call(struct host_place place, struct folder_call call)
{
    struct stat status;
    call.path = place.path;
    if (fstat(place.folder, &status) == 0 && S_ISSOCK(status.st_mode))
        return folder_call_proxy(place.folder, &call);
    return folder_perform(place.folder, &call);
}

int host_place_stat(struct host_place place, uv_stat_t *status)
{
    return place_call(
        place, (struct folder_call){{.verb = FOLDER_STAT}, .answer = status, sizeof *status});
}

uv_file host_place_open(struct host_place place, int flags, unsigned mode)
{
    return place_call(place, (struct folder_call){.request = {FOLDER_OPEN, .flags = flags, mode}});
}

int host_place_list(struct host_place place, int (*found)(void *context, const char *name),
                    void *context)
{
    int folder = place_call(place, (struct folder_call){.request.verb = FOLDER_OPEN_FOLDER});
    if (folder < 0)
        return folder;
    DIR *listing = fdopendir(folder);
    if (!listing) {
        close(folder);
        return UV_ENOMEM;
    }
    int status = 0;
    while (!status) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry) {
            status = -errno;
            break;
        }
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            status = found(context, entry->d_name);
    }
    closedir(listing);
    return status;
}

int host_place_make(struct host_place place, unsigned mode)
{
    return place_call(place, (struct folder_call){.request = {FOLDER_MAKE, .mode = mode}});
}

int host_place_make_symlink(struct host_place place, const char *target)
{
    return place_call(place, (struct folder_call){{.verb = FOLDER_MAKE_SYMLINK}, .other = target});
}

int host_place_read_symlink(struct host_place place, char *target, size_t size)
{
    return place_call(place,
                      (struct folder_call){{.verb = FOLDER_READ_SYMLINK}, .answer = target, size});
}

int host_place_remove(struct host_place place, bool is_folder)
{
    return place_call(
        place,
        (struct folder_call){.request = {FOLDER_REMOVE, .flags = is_folder ? AT_REMOVEDIR : 0}});
}

int host_place_rename(struct host_place from, struct host_place to, bool replace)
{
    return place_call(from,
                      (struct folder_call){{FOLDER_RENAME, .flags = replace ? 0 : RENAME_NOREPLACE},
                                           .other = to.path,
                                           .other_folder = to.folder});
}

int host_place_link(struct host_place from, struct host_place to)
{
    return place_call(
        from,
        (struct folder_call){{.verb = FOLDER_LINK}, .other = to.path, .other_folder = to.folder});
}

int host_place_set_mode(struct host_place place, unsigned mode)
{
    return place_call(place, (struct folder_call){.request = {FOLDER_SET_MODE, .mode = mode}});
}

static struct timespec time_or_omit(const uv_timespec_t *time)
{
    return time ? (struct timespec){time->tv_sec, time->tv_nsec} : (struct timespec){0, UTIME_OMIT};
}

int host_place_set_times(struct host_place place, const uv_timespec_t *accessed,
                         const uv_timespec_t *modified)
{
    return place_call(place, (struct folder_call){
                                 .request = {FOLDER_SET_TIMES, .times = {time_or_omit(accessed),
                                                                         time_or_omit(modified)}}});
}

int host_folder_space(uv_file folder, uv_statfs_t *space)
{
    return place_call((struct host_place){folder, "."},
                      (struct folder_call){{.verb = FOLDER_SPACE}, .answer = space, sizeof *space});
}

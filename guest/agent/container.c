/* Gives commands the entrypoint, environment, user and folder that the image asks for. */
#include "guest/agent/container.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SYSTEM_PATH KIT "/bin:" DEFAULT_PATH

const struct container *container;

static size_t list_length(char *const *list)
{
    size_t count = 0;
    while (list[count])
        count++;
    return count;
}

/* Ends the process if there is no memory, as it could not go on. */
static char **lists_join(char *const *first, char *const *second)
{
    size_t count = list_length(first), more = list_length(second);
    char **joined = calloc(count + more + 1, sizeof *joined);
    if (!joined)
        abort();
    memcpy(joined, first, count * sizeof *joined);
    memcpy(joined + count, second, more * sizeof *joined);
    return joined;
}

static void list_add(char ***list, const struct frame *frame)
{
    char **longer = lists_join(*list, (char *[]){strdup(frame_text(frame, 0)), NULL});
    free(*list);
    *list = longer;
}

void container_load(struct frame *frame)
{
    static struct container settings;
    char *none[] = {NULL};
    settings.entrypoint = lists_join(none, none);
    settings.command = lists_join(none, none);
    settings.variables = lists_join(none, none);
    int file = open("/" CONTAINER_SETTINGS, O_RDONLY | O_CLOEXEC);
    while (frame_read(file, frame)) {
        switch (frame->type) {
        case CONTAINER_ENTRYPOINT: list_add(&settings.entrypoint, frame); break;
        case AGENT_ARGUMENT: list_add(&settings.command, frame); break;
        case AGENT_VARIABLE: list_add(&settings.variables, frame); break;
        case AGENT_USER: settings.user = strdup(frame_text(frame, 0)); break;
        case AGENT_DIRECTORY: settings.directory = strdup(frame_text(frame, 0)); break;
        default: break;
        }
    }
    close(file);
    container = &settings;
}

static char **shell_choose(void)
{
    static char *shell[2];
    if (access("/bin/bash", X_OK) == 0)
        shell[0] = "/bin/bash";
    else if (access("/bin/sh", X_OK) == 0)
        shell[0] = "/bin/sh";
    else
        shell[0] = KIT "/bin/sh";
    return shell;
}

static char **arguments_choose(const struct request *request)
{
    switch (request->program) {
    case AGENT_PROGRAM_ENTRYPOINT: return lists_join(container->entrypoint, request->arguments);
    case AGENT_PROGRAM_MAIN:
        if (*container->entrypoint || *container->command)
            return lists_join(container->entrypoint, container->command);
        return shell_choose();
    case AGENT_PROGRAM_SHELL: return shell_choose();
    default: return request->arguments;
    }
}

static bool is_system(const struct request *request)
{
    return request->program == AGENT_PROGRAM_SYSTEM || request->is_copy;
}

/* A relative path starts at the image's working folder, or at the root if it has none. */
static char *directory_choose(const char *given)
{
    const char *base =
        container->directory && (!given || *given != '/') ? container->directory : "";
    given = given ? given : "";
    char *path;
    if (asprintf(&path, "%s%s%s", base, *given == '/' || (*base && !*given) ? "" : "/", given) < 0)
        abort();
    return path;
}

void container_complete_request(struct request *request)
{
    if (is_system(request)) {
        if (!strcmp(request->arguments[0], "/bin/sh"))
            request->arguments[0] = KIT "/bin/sh";
        return;
    }
    request->arguments = arguments_choose(request);
    request->user = request->user ? request->user : container->user;
    /* As with Docker, a first command's folder is made if it is missing. */
    bool makes_folder = request_is_first_command(request) || !request->directory;
    request->directory = directory_choose(request->directory);
    if (makes_folder)
        folders_make(request->directory);
}

void container_set_environment(const struct request *request)
{
    if (is_system(request)) {
        setenv("PATH", SYSTEM_PATH, 1);
        return;
    }
    char name[HOST_NAME_MAX + 1] = "";
    gethostname(name, sizeof name - 1);
    setenv("HOSTNAME", name, 1);
    for (char **variable = container->variables; *variable; variable++)
        putenv(*variable);
}

#include "host/folder_call.h"

#include <stdlib.h>
#include <string.h>

#include "host/files.h"

/* Guests cannot make programs on the host that run with the service's rights. */
#define MODE_ALLOWED 01777

enum { TEXTS_MAX = 2 * FOLDER_PATH_MAX + FOLDER_NAME_MAX + 1 + FOLDER_DATA_MAX };
enum { ROOT_TRIES = 4 };

int host_name_check(const char *name)
{
    if (strlen(name) > FOLDER_NAME_MAX)
        return UV_ENAMETOOLONG;
    bool is_single =
        *name && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
    return is_single ? 0 : UV_EINVAL;
}

/* Returns how many names the data has, or an error. */
static int names_check(const struct folder_call *call)
{
    const char *names = call->data;
    if (!call->data_size || names[call->data_size - 1])
        return UV_EINVAL;
    int count = 0;
    for (size_t at = 0; at < call->data_size; at += strlen(names + at) + 1, count++) {
        int failure = host_name_check(names + at);
        if (failure)
            return failure;
    }
    return count;
}

static int making_check(const struct folder_call *call)
{
    switch (call->request.mode & HOST_TYPE_MASK) {
    case HOST_TYPE_LINK:
        return call->data_size && memchr(call->data, 0, call->data_size) ? 0 : UV_EINVAL;
    case HOST_TYPE_FILE:
    case HOST_TYPE_FOLDER:
    case HOST_TYPE_FIFO:
    case HOST_TYPE_SOCKET: return 0;
    default: return UV_EPERM;
    }
}

/* Returns the least room that the answer needs, or an error. */
static int arguments_check(const struct folder_call *call)
{
    const int status_size = sizeof(struct host_status);
    int count;
    switch (call->request.verb) {
    case FOLDER_ROOT:
    case FOLDER_STATUS:
    case FOLDER_OPEN:
    case FOLDER_CHANGE: return status_size;
    case FOLDER_SPACE: return sizeof(uv_statfs_t);
    case FOLDER_LOOK_UP: count = names_check(call); return count < 0 ? count : count * status_size;
    case FOLDER_PIN:
    case FOLDER_LINK:
    case FOLDER_REMOVE: return host_name_check(call->name) ?: status_size;
    case FOLDER_CREATE: return (*call->name ? host_name_check(call->name) : 0) ?: status_size;
    case FOLDER_MAKE: return host_name_check(call->name) ?: making_check(call) ?: status_size;
    case FOLDER_RENAME:
        count = names_check(call);
        if (count < 0)
            return count;
        return host_name_check(call->name) ?: 2 * status_size;
    default: return call->request.verb < FOLDER_VERB_COUNT ? 0 : UV_ENOSYS;
    }
}

/* The worker is not trusted to have checked anything. */
static int call_perform(uv_file folder, bool read_only, struct folder_call *call)
{
    struct folder_request *request = &call->request;
    request->mode &= HOST_TYPE_MASK | MODE_ALLOWED;
    if (read_only &&
        (request->verb >= FOLDER_CREATE || request->flags & (FOLDER_WRITE | FOLDER_TRUNCATE)))
        return UV_EROFS;
    int room = arguments_check(call);
    if (room < 0)
        return room;
    return (size_t)room > call->answer_size ? UV_ERANGE : folder_perform(folder, read_only, call);
}

static uv_buf_t part_of(const void *bytes, size_t size)
{
    return uv_buf_init((char *)bytes, (unsigned)size);
}

/* A request is the fixed part, the room for the answer, three texts and the data. A reply is the
 * result and the answer. */
static int call_send(uv_file proxy, struct folder_call *call)
{
    uint32_t room = (uint32_t)call->answer_size;
    const uv_buf_t request[FOLDER_MESSAGE_PARTS] = {
        part_of(&call->request, sizeof call->request),
        part_of(&room, sizeof room),
        part_of(call->path, strlen(call->path) + 1),
        part_of(call->other_path, strlen(call->other_path) + 1),
        part_of(call->name, strlen(call->name) + 1),
        part_of(call->data, call->data_size)};
    int32_t result = 0;
    const uv_buf_t reply[] = {part_of(&result, sizeof result), part_of(call->answer, room)};
    uv_file file = call->request.flags & FOLDER_BY_FILE ? call->file : -1;
    if (!folder_message_send(proxy, request, FOLDER_MESSAGE_PARTS, file) ||
        folder_message_receive(proxy, reply, 2, &call->opened) < (int)sizeof result)
        return UV_EIO;
    uint32_t verb = call->request.verb;
    bool opens = verb == FOLDER_PIN || verb == FOLDER_OPEN || verb == FOLDER_CREATE;
    return result >= 0 && opens && call->opened < 0 ? UV_EMFILE : result;
}

int host_folder_call(uv_file folder, struct folder_call *call)
{
    call->opened = -1;
    call->path = call->path ?: "";
    call->other_path = call->other_path ?: "";
    call->name = call->name ?: "";
    if (strlen(call->name) > FOLDER_NAME_MAX)
        return UV_ENAMETOOLONG;
    if (call->data_size > FOLDER_DATA_MAX || call->answer_size > FOLDER_DATA_MAX)
        return UV_E2BIG;
    if (!folder_is_proxy(folder))
        return call_perform(folder, false, call);
    int result = call_send(folder, call);
    for (int i = 1; i < ROOT_TRIES && call->request.verb == FOLDER_ROOT && result == UV_EAGAIN; i++)
        result = call_send(folder, call);
    return result;
}

static bool texts_unpack(struct folder_call *call, const char *texts, size_t size)
{
    const char **fields[] = {&call->path, &call->other_path, &call->name};
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        const char *end = memchr(texts, 0, size);
        if (!end)
            return false;
        *fields[i] = texts;
        size -= (size_t)(end + 1 - texts);
        texts = end + 1;
    }
    call->data = texts;
    call->data_size = size;
    return true;
}

bool folder_serve(uv_file connection, uv_file folder, bool read_only)
{
    static char texts[TEXTS_MAX];
    static _Alignas(struct host_status) char answer[FOLDER_DATA_MAX];
    for (;;) {
        struct folder_call call = {.answer = answer, .opened = -1};
        uint32_t room = 0;
        const uv_buf_t request[] = {part_of(&call.request, sizeof call.request),
                                    part_of(&room, sizeof room), part_of(texts, sizeof texts)};
        int size = folder_message_receive(connection, request, 3, &call.file) -
                   (int)(sizeof call.request + sizeof room);
        if (size < 0 || room > sizeof answer || !texts_unpack(&call, texts, (size_t)size))
            return false;
        call.answer_size = room;
        int32_t result = call_perform(folder, read_only, &call);
        /* Close this copy before replying. Otherwise it could keep the file's locks alive after the
         * worker has closed its own. */
        file_close(call.file);
        const uv_buf_t reply[] = {part_of(&result, sizeof result),
                                  part_of(answer, result < 0 ? 0 : (size_t)result)};
        bool is_sent = folder_message_send(connection, reply, 2, call.opened);
        file_close(call.opened);
        if (!is_sent || (call.request.verb == FOLDER_ROOT && result == UV_EAGAIN))
            return is_sent;
    }
}
